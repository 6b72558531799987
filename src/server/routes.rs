//! The answer to each request. `docs/http.md` lists the routes.

use std::rc::Rc;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::bodies::Form;
use super::connections::Client;
use super::health::{self, Health};
use super::web::Refusal;
use super::{State, page};
use crate::exposition::{self, Format, Signals};
use crate::snapshot::Signal;

type Response = hyper::Response<Full<Bytes>>;

pub(super) async fn respond(request: &Parts, client: &Client, state: &State) -> Response {
    let policy = Rc::clone(&state.policy.borrow());
    let is_probe = matches!(request.uri.path(), "/healthz" | "/readyz");
    let admission = if is_probe { Ok(()) } else { policy.admit(&request.headers, client.certificate.as_ref()).await };
    let mut response = admission.map_or_else(refuse, |()| route(request, client, state));
    response.headers_mut().extend(policy.headers.clone());
    if Rc::ptr_eq(&policy, &client.policy) {
        response
    } else {
        // Its handshake was judged by certificates that have since been replaced.
        with(response, header::CONNECTION, "close")
    }
}

fn route(request: &Parts, client: &Client, state: &State) -> Response {
    if ![Method::GET, Method::HEAD].contains(&request.method) {
        return with(text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served"), header::ALLOW, "GET, HEAD");
    }
    let health = judge(state);
    match (request.uri.path(), health) {
        ("/metrics", _) => metrics(request, health, client, state),
        ("/status.json", _) => status(health, state),
        ("/healthz", Health::Starting | Health::Working) | ("/readyz", Health::Working) => {
            text(StatusCode::OK, &health.describe())
        }
        ("/healthz" | "/readyz", _) => unavailable(health),
        ("/", _) => {
            with(content("text/html; charset=utf-8", page::HTML), header::CONTENT_SECURITY_POLICY, &page::POLICY)
        }
        _ => text(StatusCode::NOT_FOUND, "not found: the routes are /, /metrics, /status.json, /healthz and /readyz"),
    }
}

fn judge(state: &State) -> Health {
    let bodies = state.bodies.borrow();
    let since = bodies.as_ref().map_or(state.started, |bodies| bodies.published);
    Health::judge(bodies.as_ref().map(|bodies| &bodies.snapshot), health::now().saturating_sub(since))
}

fn metrics(request: &Parts, health: Health, client: &Client, state: &State) -> Response {
    let signals = match Signals::from_query(request.uri.query().unwrap_or_default()) {
        // Frozen counters would read as a machine that draws no power.
        Ok(_) if matches!(health, Health::Silent(_)) => Signals::of(Signal::Agent),
        Ok(signals) => signals,
        Err(cause) => return text(StatusCode::BAD_REQUEST, &cause),
    };
    let list = |name| {
        let lines = request.headers.get_all(name).iter().filter_map(|line| line.to_str().ok());
        lines.collect::<Vec<_>>().join(",")
    };
    let format = Format::negotiate(&list(header::ACCEPT));
    let gzip = exposition::accepts_gzip(&list(header::ACCEPT_ENCODING));

    let mut bodies = state.bodies.borrow_mut();
    let Some(bodies) = bodies.as_mut() else { return unavailable(health) };
    let body = bodies.get(Form { signals, format, gzip }, &|| state.usage.read());
    let response = content(format.content_type(), state.connections.lend(&client.slot, body));
    let response = with(response, header::VARY, "Accept, Accept-Encoding");
    if gzip { with(response, header::CONTENT_ENCODING, "gzip") } else { response }
}

fn status(health: Health, state: &State) -> Response {
    match state.bodies.borrow().as_ref().and_then(|bodies| serde_json::to_vec(&bodies.snapshot.status).ok()) {
        Some(json) => content("application/json", json),
        None => unavailable(health),
    }
}

fn refuse(refusal: Refusal) -> Response {
    match refusal {
        Refusal::Certificate => text(StatusCode::FORBIDDEN, "an allowed client certificate is required"),
        Refusal::Password => {
            let response = text(StatusCode::UNAUTHORIZED, "a user and password are required");
            with(response, header::WWW_AUTHENTICATE, "Basic realm=\"corescope\"")
        }
        Refusal::Busy => with(text(StatusCode::TOO_MANY_REQUESTS, "too many requests"), header::RETRY_AFTER, "1"),
    }
}

fn unavailable(health: Health) -> Response {
    text(StatusCode::SERVICE_UNAVAILABLE, &health.describe())
}

fn text(status: StatusCode, line: &str) -> Response {
    let mut response = content("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

fn content(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let response = with(Response::new(Full::new(body.into())), header::CONTENT_TYPE, content_type);
    with(with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff"), header::CACHE_CONTROL, "no-store")
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
