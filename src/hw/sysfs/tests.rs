use super::*;
use crate::hw::linux::tests::tree;

/// A CPU's id, `physical_package_id`, `die_id`, `core_id`, siblings, and the CPUs of its L3.
type Row = (u32, i32, i32, u32, &'static str, &'static str);

fn read(rows: &[Row], more: &[(&str, &str)], earlier: Option<&Topology>) -> Topology {
    let mut files = vec![(format!("{CPUS}/online"), cpulist::format(rows.iter().map(|row| CpuId(row.0))))];
    for (cpu, socket, die, core, siblings, l3) in rows {
        let file = |name: &str, value: &dyn ToString| (format!("{CPUS}/cpu{cpu}/{name}"), value.to_string());
        files.extend([
            file("topology/physical_package_id", socket),
            file("topology/die_id", die),
            file("topology/core_id", core),
            file("topology/thread_siblings_list", siblings),
            file("cache/index2/level", &if l3.is_empty() { 2 } else { 3 }),
            file("cache/index2/shared_cpu_list", l3),
        ]);
    }
    files.extend(more.iter().map(|&(path, text)| (path.to_owned(), text.to_owned())));
    let (_root, host) = tree(files.iter().map(|(path, text)| (path.clone(), text.as_str())));
    topology(&host, earlier).unwrap()
}

fn cores(topology: &Topology) -> Vec<(u32, u32)> {
    topology.cpus.iter().map(|cpu| (cpu.id.0, cpu.core)).collect()
}

#[test]
fn sparse_core_ids_are_kept_and_may_repeat_across_sockets() {
    let found = read(&[(0, 0, -1, 8, "0,4", "0,4"), (1, 3, -1, 8, "1", "1"), (4, 0, -1, 8, "0,4", "0,4")], &[], None);
    assert_eq!(cores(&found), [(0, 8), (1, 8), (4, 8)]);
    assert_eq!((found.cpus[1].socket, found.cpus[1].die, found.smt(), found.several_dies()), (3, None, true, false));
}

const TWO_DIES: [Row; 4] =
    [(0, 0, 0, 0, "0", "0-1"), (1, 0, 0, 1, "1", "0-1"), (2, 0, 1, 0, "2", "2-3"), (3, 0, 1, 1, "3", "2-3")];

#[test]
fn core_ids_that_repeat_in_a_socket_are_renumbered() {
    let found = read(&TWO_DIES, &[], None);
    assert_eq!(cores(&found), [(0, 0), (1, 1), (2, 2), (3, 3)]);
    assert_eq!(found.cpus.iter().map(|cpu| cpu.l3.unwrap()).collect::<Vec<_>>(), [0, 0, 1, 1]);
    assert!(found.several_dies() && !found.smt());
}

#[test]
fn ids_outlast_hotplug() {
    let whole = read(&TWO_DIES, &[], None);
    let half = read(&TWO_DIES[2..], &[], Some(&whole));
    assert_eq!((&half.cpus[..], &half.departed[..]), (&whole.cpus[2..], &whole.cpus[..2]));
    assert_eq!(read(&TWO_DIES, &[], Some(&half)), whole);
}

#[test]
fn a_new_core_never_takes_the_id_of_one_that_has_left() {
    let first = read(&TWO_DIES[..2], &[], None);
    assert_eq!(cores(&read(&[TWO_DIES[0], TWO_DIES[3]], &[], Some(&first))), [(0, 0), (3, 2)]);
}

#[test]
fn a_new_thread_of_a_departed_core_takes_its_id() {
    let first = read(&[(0, 0, 0, 0, "0", ""), (1, 0, 0, 4, "1", "")], &[], None);
    let swapped = read(&[(0, 0, 0, 0, "0", ""), (3, 0, 0, 4, "3", "")], &[], Some(&first));
    assert_eq!(cores(&swapped), [(0, 0), (3, 4)]);
}

#[test]
fn sibling_lists_that_change_while_they_are_read_split_no_core() {
    for (first, second) in [("0-1", "1"), ("0", "0-1")] {
        assert_eq!(cores(&read(&[(0, 0, 0, 5, first, ""), (1, 0, 0, 5, second, "")], &[], None)), [(0, 5), (1, 5)]);
    }
}

#[test]
fn an_old_kernel_gives_masks_and_no_list_of_online_cpus() {
    let files = [
        ("cpu/cpu0/topology/physical_package_id", "0"),
        ("cpu/cpu0/topology/thread_siblings", "00000001,00000001"),
        ("cpu/cpu1/online", "0"),
        ("cpu/cpu1/topology/physical_package_id", "0"),
        ("cpu/cpu32/topology/physical_package_id", "0"),
        ("cpu/cpufreq/boost", "1"),
        ("node/node33/cpumap", "00000001,00000003"),
    ];
    let (_root, host) = tree(files.map(|(path, text)| (format!("sys/devices/system/{path}"), text)));
    let found = topology(&host, None).unwrap();
    assert_eq!((cores(&found), found.cpus[1].numa), (vec![(0, 0), (32, 0)], Some(33)));
}

#[test]
fn a_kernel_that_knows_no_sockets_has_one() {
    let found = read(&[(0, -1, -1, 0, "0", ""), (1, -1, -1, 1, "1", "")], &[], None);
    assert_eq!(found.cpus.iter().map(|cpu| cpu.socket).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn the_tree_of_a_hybrid_shows_the_types_and_joins_tiers_that_divide_nothing() {
    let rows =
        [(0, 0, 0, 0, "0-1", "0-2"), (1, 0, 0, 0, "0-1", "0-2"), (2, 0, 0, 8, "2", "0-2"), (3, 0, 0, 32, "3", "")];
    let more = [
        ("sys/devices/cpu_core/cpus", "0-1"),
        ("sys/devices/cpu_atom/cpus", "2"),
        ("sys/devices/cpu_lowpower/cpus", "3"),
        ("sys/devices/system/node/node0/cpulist", "0-3"),
    ];
    let expected = "\
1 socket, 3 cores, 4 CPUs
└─ socket 0, NUMA node 0, die 0: CPUs 0-3
   ├─ no L3: CPU 3
   │  └─ core 32, low_power: CPU 3
   └─ L3 0: CPUs 0-2
      ├─ core 0, performance: CPUs 0-1
      └─ core 8, efficiency: CPU 2
";
    assert_eq!(read(&rows, &more, None).to_string(), expected);
}

#[test]
fn both_kinds_of_isolation_count_and_an_unset_one_does_not() {
    for (nohz_full, expected) in [("6-7", "2,6-7"), ("(null)", "2")] {
        let (_root, host) = tree([(format!("{CPUS}/isolated"), "2"), (format!("{CPUS}/nohz_full"), nohz_full)]);
        assert_eq!(cpulist::format(isolated(&host)), expected);
    }
}
