//! Imports point one way, and the pure modules stay pure.

use std::{collections::BTreeSet, fs};

use regex::Regex;

use crate::support::repository;

/// Each top-level module, with those that it may use beside `model`.
const MAY_USE: [(&str, &[&str]); 17] = [
    ("model", &[]),
    ("rules", &[]),
    ("coordinator", &[]),
    ("connectors", &[]),
    ("template", &["rules", "coordinator"]),
    ("document", &["rules", "template"]),
    ("bundle", &["document", "rules"]),
    ("auth", &[]),
    ("settings", &["auth", "connectors"]),
    ("store", &["rules"]),
    ("scheduler", &["store", "rules"]),
    (
        "service",
        &[
            "scheduler",
            "store",
            "rules",
            "auth",
            "settings",
            "coordinator",
            "bundle",
            "document",
            "template",
            "connectors",
        ],
    ),
    ("operators", &["template", "rules", "coordinator", "connectors"]),
    ("worker", &["operators", "template", "rules", "coordinator", "connectors"]),
    ("rest", &["service", "auth", "settings", "rules", "document", "template"]),
    ("grpc", &["service", "auth", "rules", "coordinator"]),
    (
        "cli",
        &[
            "rest",
            "grpc",
            "service",
            "worker",
            "scheduler",
            "store",
            "rules",
            "auth",
            "settings",
            "coordinator",
            "bundle",
            "document",
        ],
    ),
];

fn sources(module: &str) -> Vec<(String, String)> {
    let patterns = [format!("src/{module}.rs"), format!("src/{module}/**/*.rs")];
    let paths =
        patterns.into_iter().flat_map(|pattern| glob::glob(repository().join(pattern).to_str().unwrap()).unwrap());
    paths.map(Result::unwrap).map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

/// The first segment of every path that starts at `crate::`, in grouped imports too.
fn modules_used(source: &str) -> BTreeSet<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let name = |text: &str| {
        text.trim_start().chars().take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect()
    };
    let mut used = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let mut depth = 0;
        used.insert(name(path));
        for (at, letter) in path.char_indices().filter(|_| path.starts_with('{')) {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => used.extend([name(&path[at + 1..])]),
                _ => {}
            }
        }
    }
    used.remove("");
    used
}

#[test]
fn imports_point_one_way() {
    let library = fs::read_to_string(repository().join("src/lib.rs")).unwrap();
    let declared: BTreeSet<&str> =
        library.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
    assert_eq!(declared, MAY_USE.iter().map(|(module, _)| *module).collect());
    assert!(
        modules_used(&sources("scheduler").into_iter().map(|(_, source)| source).collect::<String>()).contains("store")
    );
    let mut wrong = Vec::new();
    for (module, allowed) in MAY_USE {
        for (path, source) in sources(module) {
            let is_wrong = |used: &String| !(allowed.contains(&&**used) || used == "model" || used == module);
            wrong.extend(modules_used(&source).into_iter().filter(is_wrong).map(|used| format!("{path} uses {used}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_pure_modules_read_no_clock_and_do_no_io() {
    let impure = Regex::new(r"::now\(\)|\bfs::|\bnet::|\benv::|tokio|diesel").unwrap();
    for (path, source) in ["model", "rules", "document"].into_iter().flat_map(sources) {
        assert_eq!(impure.find(&source).map(|found| found.as_str()), None, "{path}");
    }
}
