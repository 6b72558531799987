//! `corescope report` against a server with known series.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::harness::{Outcome, corescope, file, finish};
use crate::prometheus::{Series, Store, serve};

/// 2025-03-01T00:00:00Z. The tests' times are hours since then.
const START: i64 = 1_740_787_200;

const STEP: i64 = 120;

fn second(hour: f64) -> i64 {
    START + (hour * 3600.0).round() as i64
}

/// A counter that was zero at `born` and gains a kWh an hour for each `kilowatts`, sampled from `first` to `last`.
fn counter(metric: &str, labels: &str, kilowatts: f64, born: f64, (first, last): (f64, f64)) -> Series {
    let pairs = labels.split(' ').filter_map(|pair| pair.split_once('='));
    let name = format!("corescope_{metric}");
    let labels = [("domain", "package"), ("__name__", &name)].into_iter().chain(pairs);
    let times = (second(first)..=second(last)).step_by(STEP as usize);
    Series {
        labels: labels.map(|(name, value)| (name.into(), value.into())).collect(),
        samples: times.map(|time| (time, 1e3 * kilowatts * (time - second(born)) as f64)).collect(),
    }
}

fn tenant(labels: &str, kilowatts: f64, born: f64, seen: (f64, f64)) -> Series {
    counter("tenant_energy_joules_total", &format!("kind=kubernetes {labels}"), kilowatts, born, seen)
}

/// An old node whose idle energy is 1 kW, with the tenant `a` at 2 kW.
fn node(labels: &str, seen: (f64, f64)) -> Vec<Series> {
    vec![
        tenant(&format!("{labels} kind=idle tenant=idle"), 1.0, -500.0, seen),
        tenant(&format!("{labels} tenant=a"), 2.0, -300.0, seen),
    ]
}

/// One series from several pieces.
fn joined(pieces: impl IntoIterator<Item = Series>) -> Series {
    pieces.into_iter().reduce(|a, b| Series { samples: [a.samples, b.samples].concat(), ..a }).unwrap()
}

fn run(url: &str, (from, to): (f64, f64), args: &[&str]) -> Outcome {
    let [from, to] = [from, to].map(|hour| second(hour).to_string());
    let mut command = corescope(&["report", "--prometheus", url, "--from", &from, "--to", &to]);
    finish(command.args(args).env("NO_PROXY", "*").env("no_proxy", "*"))
}

#[track_caller]
fn report(url: &str, period: (f64, f64), args: &[&str]) -> Value {
    let outcome = run(url, period, &[args, &["--json"]].concat());
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// Each row as `key=kWh`, in the order of the keys.
fn rows(report: &Value, key: &str) -> String {
    let row =
        |row: &Value| format!("{}={}", row[key].as_str().unwrap(), (row["kwh"].as_f64().unwrap() * 1e6).round() / 1e6);
    let mut rows: Vec<_> = report["rows"].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows.join(" ")
}

#[track_caller]
fn fails(outcome: Outcome, status: i32, cause: &str) {
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(status), ""), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
}

const DAY: (f64, f64) = (0.0, 24.0);
const AROUND: (f64, f64) = (-1.0, 25.0);

/// Tenants that come, go and return, on a node that loses its totals at hour 12.
fn eventful() -> Vec<Series> {
    let reset = |labels: &str, kilowatts| {
        joined([tenant(labels, kilowatts, -99.0, (-1.0, 12.0)), tenant(labels, kilowatts, 12.0, (12.1, 25.0))])
    };
    let back = "instance=n tenant=back";
    vec![
        reset("instance=n kind=idle tenant=idle", 1.0),
        reset("instance=n tenant=steady", 2.0),
        tenant("instance=n tenant=brief", 5.0, 1.0, (1.2, 1.2)),
        tenant("instance=n tenant=late", 1.0, 20.0, (20.5, 25.0)),
        tenant("instance=n tenant=early", 1.0, -50.0, (-1.0, 3.0)),
        joined([tenant(back, 0.1, 2.0, (2.1, 2.2)), tenant(back, 1.0, 19.0, (19.1, 21.0))]),
    ]
}

const EVENTFUL: &str = "back=2.02 brief=1 early=3 idle=24 late=4 steady=48";

#[test]
fn series_that_start_end_and_reset_inside_the_period_count_exactly() {
    for closed in [true, false] {
        let mut store = Store::new(eventful());
        store.closed = closed;
        assert_eq!(rows(&report(&store.serve(), DAY, &[]), "tenant"), EVENTFUL);
    }
}

#[test]
fn a_server_with_a_low_limit_is_asked_in_smaller_windows() {
    let limited = |limit| {
        let mut store = Store::new(eventful());
        store.limit = limit;
        store.serve()
    };
    assert_eq!(rows(&report(&limited(200), DAY, &[]), "tenant"), EVENTFUL);
    fails(run(&limited(1), DAY, &[]), 1, "too many samples");
}

#[test]
fn adjacent_periods_add_up_to_the_whole() {
    let silent = [node("instance=m", (-1.0, 5.0)), node("instance=m", (15.0, 25.0))];
    let silent = (0..2).map(|index| joined([silent[0][index].clone(), silent[1][index].clone()]));
    let url = Store::new(eventful().into_iter().chain(silent).collect()).serve();
    let total = |period| report(&url, period, &[])["total"]["kwh"].as_f64().unwrap();
    for cut in [1.1, 1.2, 7.013, 12.0, 12.05] {
        let sum = total((0.0, cut)) + total((cut, 24.0));
        assert!((sum - (82.02 + 72.0)).abs() < 1e-9, "{sum} when cut at {cut}");
    }
}

#[test]
fn a_node_that_two_replicas_scraped_counts_once_and_has_no_gap_while_one_did() {
    let offset = 50.0 / 3600.0;
    let series = [node("instance=n replica=0", (-1.0, 14.0)), node("instance=n replica=1", (8.0 + offset, 25.0))];
    let report = report(&Store::new(series.concat()).serve(), (0.0, 24.0 + offset), &["--by", "node"]);
    assert_eq!((rows(&report, "node").as_str(), &report["coverage"]["ratio"]), ("n=72.041667", &1.0.into()));
}

#[test]
fn short_workloads_that_two_replicas_scraped_count_once() {
    let replica = |name: &str, offset: f64, missed: (f64, f64)| {
        let labels = format!("instance=n replica={name}");
        let pod = format!("{labels} kind=kubernetes tenant=a name=pod id=1");
        let mut pod = counter("workload_energy_joules_total", &pod, 0.1, 2.0, (2.0 + offset, 2.5));
        pod.samples.iter_mut().for_each(|sample| sample.1 = sample.1.min(36_000.0));
        let mut series = [node(&labels, (offset - 1.0, 25.0)), vec![pod]].concat();
        let missed = second(missed.0)..second(missed.1);
        series.iter_mut().for_each(|series| series.samples.retain(|sample| !missed.contains(&sample.0)));
        series
    };
    for (first, other) in [(0.03, 0.005), (0.005, 0.03)] {
        for missed in [(0.0, 0.0), (1.0, 1.2), (1.9, 2.6)] {
            let url = Store::new([replica("a", first, (0.0, 0.0)), replica("b", other, missed)].concat()).serve();
            let report = report(&url, DAY, &["--by", "workload", "--selector", "name=pod"]);
            assert_eq!(rows(&report, "name"), "pod=0.01", "{first} {missed:?}");
        }
    }
}

#[test]
fn an_impossible_jump_is_named_and_not_billed() {
    /// What a counter shows, from the hour and its true value.
    type Fault = fn(f64, f64) -> f64;
    let dip: Fault = |hour, value| if hour == 8.0 { value - 13_000.0 } else { value };
    let back: Fault = |hour, value| if hour > 2.0 && hour < 14.0 { 360_000.0 * (hour - 2.0) } else { value };
    let swap: Fault = |hour, value| if hour < 14.0 { value } else { 2.0 * value };
    let day = 2.0 * 8_640_000.0;
    for (fault, joules, at) in
        [(dip, day + 2_000.0, "08:00"), (back, day - 24_000.0, "14:00"), (swap, day - 24_000.0 + 7_200_000.0, "14:00")]
    {
        let mut series = [("a", -500.0), ("b", -1.0)]
            .map(|(name, born)| tenant(&format!("instance=n tenant={name}"), 0.1, born, AROUND));
        for (time, value) in series.iter_mut().flat_map(|series| &mut series.samples) {
            *value = fault((*time - START) as f64 / 3600.0, *value);
        }
        let url = Store::new(series.to_vec()).serve();
        let (report, at) = (report(&url, DAY, &[]), format!("2025-03-01T{at}:00+00:00"));
        let billed = report["total"]["kwh"].as_f64().unwrap() * 3.6e6;
        assert!((billed - joules).abs() < 1.0, "{billed} for {joules}");
        assert_eq!(report["coverage"]["nodes"][0]["jumps"], serde_json::json!([at]));
        assert!(
            run(&url, DAY, &[]).stdout.contains(&format!("n: not billed: an impossible jump of its totals at {at}"))
        );
    }
}

/// A tenant at 1 kW since hour 1, with its start time.
fn started_at_one(labels: &str, seen: (f64, f64)) -> [Series; 2] {
    let mut start = counter("tenant_start_time_seconds", &format!("kind=kubernetes {labels}"), 0.0, 0.0, seen);
    start.samples.iter_mut().for_each(|sample| sample.1 = second(1.0) as f64);
    [start, tenant(labels, 1.0, 1.0, seen)]
}

#[test]
fn energy_from_before_the_first_scrape_is_billed_once_wherever_the_period_is_cut() {
    let url = Store::new(started_at_one("node=n tenant=a", (4.0, 25.0)).to_vec()).serve();
    for (period, expected) in [(DAY, "a=23"), ((2.0, 24.0), "a=23"), ((2.0, 5.0), "a=4"), ((5.0, 24.0), "a=19")] {
        assert_eq!(rows(&report(&url, period, &[]), "tenant"), expected);
    }
    let renamed = [started_at_one("node=x tenant=a", (4.0, 6.0)), started_at_one("node=y tenant=a", (9.0, 25.0))];
    let url = Store::new(renamed.concat()).serve();
    for (period, expected) in [(DAY, "a=20"), ((0.0, 8.0), "a=5"), ((8.0, 24.0), "a=15")] {
        assert_eq!(rows(&report(&url, period, &[]), "tenant"), expected);
    }
}

#[test]
fn a_node_whose_instance_changes_stays_one_node() {
    for (old, new, name) in [("instance=x", "instance=y", "y"), ("instance=x node=n", "instance=y node=n", "n")] {
        for arrival in [9.9, 10.5] {
            let series = [node(old, (-1.0, 10.0)), node(new, (arrival, 25.0)), node("instance=z", AROUND)];
            let report = report(&Store::new(series.concat()).serve(), DAY, &["--by", "node"]);
            assert_eq!(rows(&report, "node"), format!("{name}=72 z=72"));
        }
    }
}

#[test]
fn start_times_join_two_addresses_across_a_long_silence() {
    let pieces = [("instance=x tenant=a", (3.0, 5.0)), ("instance=y tenant=a", (15.0, 25.0))]
        .map(|(labels, seen)| started_at_one(labels, seen));
    assert_eq!(rows(&report(&Store::new(pieces.concat()).serve(), DAY, &["--by", "node"]), "node"), "y=23");
}

#[test]
fn two_machines_with_one_address_are_both_counted() {
    let other = tenant("instance=n site=b tenant=a", 1.0, -40.0, AROUND);
    let url = Store::new([node("instance=n site=a", AROUND), vec![other]].concat()).serve();
    assert_eq!(rows(&report(&url, DAY, &["--by", "node"]), "node"), "n (2)=24 n=72");
    assert_eq!(rows(&report(&url, DAY, &["--by", "cluster", "--cluster-label", "site"]), "cluster"), "a=72 b=24");
    assert_eq!(rows(&report(&url, DAY, &["--selector", "site=b"]), "tenant"), "a=24");
}

#[test]
fn a_new_node_counts_from_zero_and_an_old_one_from_its_first_sample() {
    let new = tenant("instance=new tenant=a", 1.0, 4.0 - 1.0 / 30.0, (4.0, 25.0));
    let url = Store::new([node("instance=old", (12.0, 25.0)), vec![new]].concat()).serve();
    let fixed = report(&url, DAY, &["--by", "node"]);
    assert_eq!(rows(&fixed, "node"), "new=20.033333 old=36");
    assert_eq!(fixed["coverage"]["nodes"][1]["missing_seconds"], 12.0 * 3600.0);
    assert_eq!(report(&url, DAY, &["--elastic"])["coverage"]["ratio"], 1.0);
}

#[test]
fn gaps_are_named_and_fail_the_minimum_coverage() {
    let labels = "instance=flaky tenant=a";
    let flaky = joined([(-1.0, 2.0), (8.0, 25.0)].map(|seen| tenant(labels, 1.0, -9.0, seen)));
    let lost = counter("socket_unmeasured_seconds_total", "instance=lossy socket=0", 0.000_25, 0.0, (0.0, 25.0));
    let url = Store::new([node("instance=lossy", AROUND), vec![flaky, lost]].concat()).serve();
    let table = run(&url, DAY, &["--min-coverage", "75%"]).stdout;
    assert!(table.contains("Coverage: 75.00%; nodes: 2, with gaps: 2"), "{table}");
    assert!(table.contains("flaky: no samples for 6h from 2025-03-01T02:00:00+00:00"), "{table}");
    assert!(table.contains("lossy: the agent lost 6h") && table.contains("CPU package and DRAM energy"), "{table}");
    fails(run(&url, DAY, &["--min-coverage", "0.76"]), 1, "flaky");
}

fn with_workloads() -> String {
    let on = |metric, labels: &str, kilowatts| {
        counter(metric, &format!("instance=n kind=kubernetes {labels}"), kilowatts, -9.0, AROUND)
    };
    let more = vec![
        on("tenant_energy_joules_total", "tenant=b", 6.0),
        on("tenant_energy_joules_total", "kind=unattributed tenant=unattributed", 0.5),
        on("workload_energy_joules_total", "tenant=a name=web id=1", 2.0),
        counter(
            "workload_energy_joules_total",
            "instance=n kind=kubernetes tenant=b name=job id=2",
            4.0,
            3.0,
            (3.1, 5.0),
        ),
        on("tenant_idle_share_joules_total", "tenant=a", 0.5),
        on("tenant_idle_share_joules_total", "tenant=b", 0.25),
    ];
    Store::new([node("instance=n", AROUND), more].concat()).serve()
}

#[test]
fn idle_energy_is_spread_without_changing_the_total() {
    let url = with_workloads();
    for (args, expected) in [
        (&["--idle", "apart"][..], "a=48 b=144 idle=24 unattributed=12"),
        (&["--idle", "use"], "a=54 b=162 unattributed=12"),
        (&["--idle", "reservation"], "a=60 b=150 idle=6 unattributed=12"),
        (&["--idle", "use", "--selector", "tenant=a"], "a=54"),
    ] {
        assert_eq!(rows(&report(&url, DAY, args), "tenant"), expected);
    }
    fails(run(&url, DAY, &["--idle", "reservation", "--by", "workload"]), 1, "corescope_workload_idle_share");
}

#[test]
fn workloads_and_what_they_leave_add_up_to_the_tenants() {
    assert_eq!(rows(&report(&with_workloads(), DAY, &["--by", "workload"]), "name"), "=12 =136 =24 job=8 web=48");
}

#[test]
fn a_start_time_lets_a_workload_count_in_full_on_a_node_that_is_found_late() {
    let (labels, seen) = ("instance=n kind=kubernetes tenant=a name=web id=1", (4.0, 25.0));
    let mut start = counter("workload_start_time_seconds", labels, 0.0, 0.0, seen);
    start.samples.iter_mut().for_each(|sample| sample.1 = second(1.0) as f64);
    let workload = counter("workload_energy_joules_total", labels, 1.0, 1.0, seen);
    let url = Store::new([node("instance=n", seen), vec![start, workload]].concat()).serve();
    assert_eq!(rows(&report(&url, DAY, &["--by", "workload", "--selector", "name=web"]), "name"), "web=23");
}

#[test]
fn csv_has_cost_centres_cost_and_carbon_and_no_formulas() {
    let hostile = tenant("instance=n tenant==cmd|\"x\",;@y\x1b domain=dram", 0.5, -9.0, AROUND);
    let url = Store::new([node("instance=n", AROUND), vec![hostile]].concat()).serve();
    let map = file("\u{feff}Tenant;Cost centre\r\nA;Sales\r\n");
    let args = ["--csv", "--pue", "1.5", "--price", "0.25", "--carbon-intensity", "400", "--map"];
    let outcome = run(&url, DAY, &[&args[..], &[map.path().to_str().unwrap()]].concat());
    assert_eq!(
        outcome.stdout.replace("000000", ""),
        "cost_centre,kind,tenant,cpu_kwh,dram_kwh,kwh,kwh_with_pue,cost,co2e_kg\n\
         Sales,kubernetes,a,48.000,,48.000,72.000,18.000,28.800\n\
         (unmapped),idle,idle,24.000,,24.000,36.000,9.000,14.400\n\
         (unmapped),kubernetes,\"'=cmd|\"\"x\"\",;'@y\\u{1b}\",,12.000,12.000,18.000,4.500,7.200\n"
    );
    assert!(
        outcome.stderr.contains("CPU package and DRAM energy") && outcome.stderr.contains("read 50% of the period")
    );
}

#[test]
fn the_token_and_the_headers_reach_the_server_and_a_passing_fault_is_retried() {
    let (store, failed) = (Store::new(node("instance=n", AROUND)), AtomicBool::new(false));
    let url = serve(move |query| {
        let has = |header| query.head.lines().any(|line| line.eq_ignore_ascii_case(header));
        match has("authorization: Bearer s3cret")
            && has("x-scope-orgid: prod")
            && query.head.contains(" /p/api/v1/query?")
        {
            true if !failed.swap(true, Ordering::Relaxed) => (502, String::new()),
            true => store.answer(query),
            false => (401, "no org id".into()),
        }
    }) + "/p/";
    let token = file("s3cret\r\n");
    let args = ["--bearer-token-file", token.path().to_str().unwrap(), "--header", "X-Scope-OrgID: prod"];
    assert_eq!(report(&url, DAY, &args)["total"]["kwh"], 72.0);
    fails(run(&url, DAY, &[]), 1, "401 Unauthorized: no org id");
}

#[test]
fn a_password_in_the_url_is_decoded_and_never_shown() {
    let store = Store::new(node("instance=n", AROUND));
    // me:p@ss/word
    let url = serve(move |query| match query.head.contains("Basic bWU6cEBzcy93b3Jk") {
        true => store.answer(query),
        false => (401, "who?".into()),
    });
    let with = |login: &str| url.replace("://", &format!("://{login}@"));
    assert_eq!(report(&with("me:p%40ss%2Fword"), DAY, &[])["total"]["kwh"], 72.0);
    // The user is the server's own address, which is where a misread URL would lead.
    let port = url.rsplit(':').next().unwrap();
    for password in ["hunter/2", "hunter?2", "hunter#2", &format!("{port}/hunter")] {
        let outcome = run(&with(&format!("127.0.0.1:{password}")), DAY, &[]);
        assert!(!outcome.stderr.contains("hunter"), "{}", outcome.stderr);
        fails(outcome, 2, "percent-encoded");
    }
}

#[test]
fn a_bad_answer_is_an_error_and_never_an_empty_bill() {
    for (status, body, cause) in [
        (200, r#"{"status":"success","data":{"result":[]}}"#, "has no samples of corescope_tenant_energy_joules_total"),
        (200, r#"{"status":"success","data":{"result":[]},"warnings":["store 3 is down"]}"#, "partial answer"),
        (200, r#"{"status":"success","isPartial":true,"data":{"result":[]}}"#, "partial answer"),
        (200, r#"{"status":"success","data":{"result":[{"metric":{},"value":[1,"+Inf"]}]}}"#, "`+Inf`"),
        (200, r#"{"status":"success","data":{"resu"#, "did not answer as Prometheus"),
        (200, "<html>Sign in</html>", "Sign in"),
        (500, r#"{"status":"error","error":"block is corrupt"}"#, "block is corrupt"),
    ] {
        fails(run(&serve(move |_| (status, body.into())), (0.0, 1.0), &[]), 1, cause);
    }
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let outcome = run(&format!("http://me:hunter2@{closed}"), DAY, &[]);
    assert!(!outcome.stderr.contains("hunter2"));
    fails(outcome, 1, &format!("no answer from http://{closed}"));
}

#[test]
fn bad_usage_is_refused_before_any_query() {
    let url = serve(|_| (500, "it was asked".into()));
    for (args, cause) in [
        (&["--pue", "0.9"][..], "at least 1"),
        (&["--price", "0,25"], "decimal point"),
        (&["--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (&["--selector", "up or down"], "expected label"),
        (&["--by", "cost-centre"], "--map"),
        (&["--header", "nothing"], "Name: value"),
        (&["--ca-file", "/dev/null"], "no certificate"),
    ] {
        fails(run(&url, DAY, args), 2, cause);
    }
    fails(run(&url, (2.0, 1.0), &[]), 2, "must end after");
}
