//! A server on loopback that answers the queries of `corescope report` from series in memory.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use regex_lite::Regex;
use serde_json::{Value, json};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Series {
    /// With `__name__`.
    pub labels: Labels,
    /// Seconds and values, in order.
    pub samples: Vec<(i64, f64)>,
}

pub struct Query {
    pub expression: String,
    pub millis: i64,
    /// The request line and the headers.
    pub head: String,
}

/// Serves until the test ends, and gives its URL. `answer` gives a status and a body.
pub fn serve(answer: impl Fn(&Query) -> (u16, String) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, answer) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(answer));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            thread::spawn(move || converse(&stream, &*answer));
        }
    });
    url
}

fn converse(mut stream: &TcpStream, answer: &dyn Fn(&Query) -> (u16, String)) -> Option<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    loop {
        let head = lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let form: BTreeMap<_, _> = form_urlencoded::parse(head.split([' ', '?']).nth(2)?.as_bytes()).collect();
        let millis = (form["time"].parse::<f64>().unwrap() * 1e3).round() as i64;
        let (status, body) = answer(&Query { expression: form["query"].to_string(), millis, head: head.clone() });
        let response = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes()).ok()?;
    }
}

pub struct Store {
    series: Vec<Series>,
    /// A range includes its start, as before Prometheus 3.
    pub closed: bool,
    /// The most samples that a query may touch.
    pub limit: usize,
    expression: Regex,
    matcher: Regex,
}

impl Store {
    pub fn new(series: Vec<Series>) -> Self {
        let expression = r"^(?:max without\((.*?)\) \()?(?:(\w+)\()?(\w+)\{(.*)\}(?:\[(\d+)ms\])?\)*$";
        let [expression, matcher] = [expression, r#"(\w+)=("(?:[^"\\]|\\.)*")"#].map(|text| Regex::new(text).unwrap());
        Self { series, closed: true, limit: usize::MAX, expression, matcher }
    }

    pub fn serve(self) -> String {
        serve(move |query| self.answer(query))
    }

    pub fn answer(&self, query: &Query) -> (u16, String) {
        let parts = self.expression.captures(&query.expression).expect("a query of a known shape");
        let part = |index| parts.get(index).map_or("", |part| part.as_str());
        let matchers = self.matcher.captures_iter(part(4));
        let mut wanted: Labels = matchers.map(|m| (m[1].into(), serde_json::from_str(&m[2]).unwrap())).collect();
        wanted.insert("__name__".into(), part(3).into());
        let start = query.millis - part(5).parse().unwrap_or(300_000) - i64::from(self.closed);
        let (mut found, mut touched) = (BTreeMap::<Labels, Vec<(i64, f64)>>::new(), 0);
        for series in
            self.series.iter().filter(|s| wanted.iter().all(|(name, value)| s.labels.get(name) == Some(value)))
        {
            let upto = |millis| series.samples.partition_point(|sample| sample.0 * 1000 <= millis);
            let samples = &series.samples[upto(start)..upto(query.millis)];
            let Some(&(time, last)) = samples.last() else { continue };
            touched += samples.len();
            let value = match part(2) {
                "" if !part(5).is_empty() => {
                    found.insert(series.labels.clone(), samples.to_vec());
                    continue;
                }
                "" | "last_over_time" => last,
                "min_over_time" => samples.iter().map(|sample| sample.1).fold(last, f64::min),
                "count_over_time" => samples.len() as f64,
                "resets" => samples.windows(2).filter(|pair| pair[1].1 < pair[0].1).count() as f64,
                other => panic!("the function {other}"),
            };
            let mut labels = series.labels.clone();
            labels.retain(|name, _| name != "__name__" && !part(1).split(',').any(|dropped| dropped == name));
            let greatest = &mut found.entry(labels).or_insert(vec![(time, value)])[0].1;
            *greatest = greatest.max(value);
        }
        if touched > self.limit {
            let error = "query processing would load too many samples into memory in query execution";
            return (422, json!({"status": "error", "errorType": "execution", "error": error}).to_string());
        }
        let item = |(labels, samples): (Labels, Vec<(i64, f64)>)| {
            let samples: Vec<Value> = samples.iter().map(|(time, value)| json!([time, value.to_string()])).collect();
            match part(2).is_empty() && !part(5).is_empty() {
                true => json!({"metric": labels, "values": samples}),
                false => json!({"metric": labels, "value": samples[0]}),
            }
        };
        (
            200,
            json!({"status": "success", "data": {"result": found.into_iter().map(item).collect::<Vec<_>>()}})
                .to_string(),
        )
    }
}
