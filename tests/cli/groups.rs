//! `corescope groups`.

use serde_json::Value;

use crate::harness::{file, run, stdout};

const ZEN_3: &str = "--cpu=AuthenticAMD-25-1";

fn json(args: &[&str]) -> Vec<Value> {
    serde_json::from_str(&stdout(&[&["groups", "--json"], args].concat())).unwrap()
}

fn named<'a>(groups: &'a [Value], name: &str) -> &'a Value {
    groups.iter().find(|group| group["name"] == name).expect(name)
}

#[test]
fn the_list_says_which_groups_run_and_why_the_others_do_not() {
    let list = stdout(&["groups", ZEN_3]);
    let words =
        |name| list.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>()).find(|w| w.contains(&name));
    assert_eq!(words("ipc").unwrap(), ["*", "ipc", "yes"]);
    assert_eq!(words("topdown").unwrap()[..2], ["topdown", "no"]);
    assert!(list.contains("\ntopdown: corescope knows no events"), "{list}");
}

#[test]
fn one_group_is_shown_with_its_encodings_and_formulas() {
    let text = stdout(&["groups", "TopDown", "--cpu=AuthenticAMD-25-11"]);
    for expected in [
        "topdown_slots = 6 * cycles\n",
        "= de_no_dispatch_per_slot.backend_stalls  (cpu/config=0x100001ea0/)\n",
        " - ex_ret_ops  (cpu/config=0xc1/)\n",
        "topdown_retiring_ratio = topdown_retiring_slots / topdown_slots\n",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_hybrid_shows_each_core_type_only_where_they_differ() {
    let show = |name| stdout(&["groups", name, "--cpu=GenuineIntel-6-97"]);
    assert!(show("tlb").contains("Events on the efficiency cores") && !show("ipc").contains(" cores"));
    assert!(show("flops").contains("Runs: partly, because on the efficiency cores"));
}

#[test]
fn the_configurations_own_groups_are_listed_and_may_hide_a_built_in_one() {
    let config = file(
        "groups = ['cache']\n[group.cache]\nevents = ['RETIRED_UOPS']\n\
         [group.cache.metrics]\nwidth = 'RETIRED_UOPS / cycles'\n[group.spare]\nevents = ['NO_SUCH_EVENT']\n",
    );
    let groups = json(&[ZEN_3, "--config", config.path().to_str().unwrap()]);
    let cache = named(&groups, "cache");
    assert_eq!((&cache["builtin"], &cache["selected"]), (&false.into(), &true.into()));
    assert_eq!(cache["cores"][0]["quantities"][0]["terms"][0]["config"], "0xc1");
    assert_eq!(cache["cores"][0]["metrics"][0]["name"], "custom_width");
    assert_eq!(named(&groups, "ipc")["selected"], false);
    assert!(named(&groups, "spare")["reason"].as_str().unwrap().contains("NO_SUCH_EVENT"));
}

#[test]
fn an_unknown_name_is_bad_usage_with_the_nearest_one() {
    let outcome = run(&["groups", "topdwn", ZEN_3]);
    assert_eq!(outcome.status, Some(2));
    assert!(outcome.stderr.contains("did you mean `topdown`"), "{}", outcome.stderr);
}
