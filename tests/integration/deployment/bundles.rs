//! Reading folders and archives, and finding what a DAG file uses.

use std::os::unix::fs::symlink;

use dagwind::{
    bundle::{Bundle, Tracer},
    document::{Code, Problem},
    model::limits::InputLimits,
};
use tar::EntryType::{Char, Fifo, Link, Regular, Symlink};

use super::{archive, archive_of, folder};

const LIMITS: InputLimits = InputLimits::DEFAULT;

fn faults(result: Result<Bundle, Vec<Problem>>) -> Vec<(String, Code)> {
    result.err().expect("it is refused").into_iter().map(|problem| (problem.file, problem.code)).collect()
}

#[test]
fn a_folder_and_its_archive_leave_out_the_same_files() {
    let paths = ["a.py", "test_a.py", "latest.py", "old/b.py", "team/old/c.py", "team/d.bak", "team/keep.bak"];
    for (why, rules, left_out) in [
        ("an expression matches anywhere", ("", "test"), &["test_a.py", "latest.py"][..]),
        ("or from the root", ("", "^old$ # gone"), &["old/b.py"]),
        ("as Windows saves it", ("", "\u{feff}old\r\n\r\n"), &["old/b.py", "team/old/c.py"]),
        ("with old Mac line ends", ("", "^test\r^old\r"), &["test_a.py", "old/b.py"]),
        ("with a class of many letters", ("", r"^\w+_\w+"), &["test_a.py"]),
        ("only below its own folder", ("team/", "old"), &["team/old/c.py"]),
        ("what can only be a glob", ("", "*.bak\n!keep.bak"), &["team/d.bak"]),
        ("all globs", ("", "# syntax: glob\ntest_*\n/old/"), &["test_a.py", "old/b.py"]),
        ("a glob is anchored at its folder", ("team/", "# syntax: glob\n/old"), &["team/old/c.py"]),
    ] {
        let ignore_file = format!("{}.airflowignore", rules.0);
        let hidden = [(".env", "SECRET=1"), (".git/config", ""), ("__pycache__/a.pyc", ""), (&ignore_file, rules.1)];
        let files = Vec::from_iter(paths.map(|path| (path, path)).into_iter().chain(hidden));
        let mut expected = Vec::from_iter(paths.into_iter().filter(|path| !left_out.contains(path)));
        expected.sort_unstable();
        let read = Bundle::of_folder(folder(&files).path(), &LIMITS).unwrap();
        assert_eq!(Vec::from_iter(read.paths()), expected, "{why}");
        assert_eq!(Bundle::unpack(&archive(&files), &LIMITS).unwrap().manifest(), read.manifest(), "{why}");
        assert_eq!(Bundle::unpack(&read.pack().unwrap(), &LIMITS).unwrap().manifest(), read.manifest(), "{why}");
    }
}

#[test]
fn links_that_stay_inside_become_copies() {
    let links = [("a.py", ".data/a.py"), (".data", ".now"), ("lib", ".data/lib"), (".now/lib/again.py", "../a.py")];
    let files = [(".now/a.py", "one"), (".now/lib/b.py", "two")];
    let place = folder(&files);
    links.iter().for_each(|(link, target)| symlink(target, place.path().join(link)).unwrap());
    let read = Bundle::of_folder(place.path(), &LIMITS).unwrap();
    assert_eq!(Vec::from_iter(read.paths()), ["a.py", "lib/again.py", "lib/b.py"]);
    assert_eq!(read.content("lib/again.py").unwrap(), "one");

    let entries = [&files.map(|(path, text)| (Regular, path, text))[..], &links.map(|(link, to)| (Symlink, link, to))];
    assert_eq!(Bundle::unpack(&archive_of(&entries.concat()), &LIMITS).unwrap().manifest(), read.manifest());
    let hard = Bundle::unpack(&archive_of(&[(Regular, "./x/a", "one"), (Link, "./x/b", "./x/a")]), &LIMITS).unwrap();
    assert_eq!(hard.content("x/b").unwrap(), "one");
}

#[test]
fn an_archive_cannot_leave_its_folder() {
    for (why, entry) in [
        ("upwards", (Regular, "../a.py", "")),
        ("upwards on the way", (Regular, "x/../../a.py", "")),
        ("absolute", (Regular, "/a.py", "")),
        ("a link upwards", (Symlink, "up", "../inner/a.py")),
        ("an absolute link", (Symlink, "up", "/inner/a.py")),
        ("a hard link", (Link, "up", "../inner/a.py")),
        ("a link to itself", (Symlink, "up", "up")),
        ("a link to its own folder", (Symlink, "inner/up", ".")),
        ("a link to nothing", (Symlink, "up", "absent")),
        ("a file beneath a file", (Regular, "inner/a.py/b.py", "")),
        ("a pipe", (Fifo, "pipe", "")),
        ("a device", (Char, "device", "")),
    ] {
        let refused = faults(Bundle::unpack(&archive_of(&[(Regular, "inner/a.py", ""), entry]), &LIMITS));
        assert_eq!(refused, [(entry.1.to_owned(), Code::UnsafePath)], "{why}");
    }
}

#[test]
fn a_folder_cannot_be_left_either() {
    let outer = folder(&[("secret.py", ""), ("dags/a.py", ""), ("dags/.airflowignore", "excused")]);
    let dags = outer.path().join("dags");
    for (link, target) in [("excused", ".."), ("out.py", "../secret.py"), ("round", ".")] {
        symlink(target, dags.join(link)).unwrap();
    }
    nix::unistd::mkfifo(&dags.join("pipe.py"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let expected = ["out.py", "pipe.py", "round"].map(|file| (file.to_owned(), Code::UnsafePath));
    assert_eq!(faults(Bundle::of_folder(&dags, &LIMITS)), expected);
}

#[test]
fn limits_count_what_is_unpacked_and_what_links_copy() {
    let limits = InputLimits { max_bundle_bytes: 1000, max_bundle_files: 3, ..LIMITS };
    let (large, padding) = ("x".repeat(600), "x".repeat(40_000));
    let mut padded = archive(&[("a", "")]);
    padded.extend(archive(&[("b", &padding)]));
    for (why, packed, setting) in [
        ("size", archive(&[("a", &large), ("b", &large)]), "DAGWIND_MAX_BUNDLE_BYTES"),
        ("copies", archive_of(&[(Regular, "a", &large), (Symlink, "b", "a")]), "DAGWIND_MAX_BUNDLE_BYTES"),
        ("what follows the last file", padded, "past the limit of 1000 bytes (DAGWIND_MAX_BUNDLE_BYTES)"),
        ("packed", vec![0; 1001], "DAGWIND_MAX_BUNDLE_BYTES"),
        ("count", archive(&[("a", ""), ("b", ""), ("c", ""), ("d", "")]), "DAGWIND_MAX_BUNDLE_FILES"),
    ] {
        let problems = Bundle::unpack(&packed, &limits).err().expect(why);
        assert!(problems[0].message.contains(setting), "{why}: {problems:?}");
    }
    let too_large = Bundle::of_folder(folder(&[("a", &large), ("b", &large)]).path(), &limits);
    assert_eq!(faults(too_large), [("b".to_owned(), Code::LimitExceeded)]);
}

#[test]
fn ignore_files_cannot_take_any_amount_of_memory() {
    let unpack =
        |rules: &str| Bundle::unpack(&archive(&[("a/.airflowignore", rules), ("b/.airflowignore", rules)]), &LIMITS);
    assert!(unpack(&"old\n".repeat(2500)).is_ok());
    for rules in ["old\n".repeat(2501), "\\w{10}\n".repeat(200), "a".repeat(2 << 20)] {
        assert_eq!(faults(unpack(&rules))[0].1, Code::LimitExceeded, "{rules:.20}");
    }
}

#[test]
fn a_cut_archive_is_never_taken_for_a_smaller_one() {
    let whole = archive(&[("a.py", "one"), ("b.py", "two")]);
    for length in 0..whole.len() {
        assert_eq!(faults(Bundle::unpack(&whole[..length], &LIMITS))[0].1, Code::Unreadable, "cut at {length}");
    }
}

#[test]
fn a_file_uses_what_its_tasks_may_import_or_name() {
    let others = [
        ("helper.py", "import deeper"),
        ("deeper.py", ""),
        ("pkg/__init__.py", ""),
        ("pkg/mod.py", "from . import near"),
        ("pkg/near.py", ""),
        ("pkg/far.py", ""),
        ("load.py", "from airflow import DAG"),
        ("run.sh", "psql -f sql/one.sql"),
        ("sql/one.sql", ""),
        ("sql/two.sql", ""),
        ("state.json", "{}"),
        ("out.csv", ""),
    ];
    let modules = ["deeper.py", "helper.py", "pkg/__init__.py", "pkg/far.py", "pkg/mod.py", "pkg/near.py"];
    for (why, source, kept, live) in [
        ("a word is no import", "task_id = 'load'; helper = 1", &[][..], &[][..]),
        ("inside a task, at any depth", "def f():\n    import os, helper as h", &["deeper.py", "helper.py"], &[]),
        ("a package", "from dags.pkg import (\n mod,\n)", &["pkg/__init__.py", "pkg/mod.py", "pkg/near.py"], &[]),
        ("a computed import", "import_module(name)", &modules, &[]),
        ("a script and its query", "bash_command='./run.sh'", &["run.sh", "sql/one.sql"], &[]),
        ("a computed name", "f'sql/{table}.sql'", &["sql/one.sql", "sql/two.sql"], &[]),
        ("a query that a task writes", "open(here / 'sql/two.sql', 'w')", &[], &["sql/two.sql"]),
        ("data", "open('state.json'); open('out.csv')", &[], &["state.json"]),
    ] {
        let bundle = Bundle::unpack(&archive(&[&others[..], &[("main.py", source)]].concat()), &LIMITS).unwrap();
        let dag_files = bundle.dag_files(|_| false);
        let uses = Tracer::new(&bundle, &dag_files).uses("main.py", &[]);
        assert_eq!(Vec::from_iter(&uses.kept), kept, "{why}");
        assert_eq!(Vec::from_iter(&uses.live), live, "{why}");
    }
}
