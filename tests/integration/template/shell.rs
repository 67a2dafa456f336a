//! Shell quoting, against real Bash.

use std::process::Command;

use dagwind::{
    model::operators::Syntax,
    template::{self, Dialect, Segment},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestCaseResult, TestRunner},
};

/// What shells, SQL and YAML give a meaning to.
const FRAGMENTS: [&str; 56] = [
    "'",
    "\"",
    "`",
    "\\",
    "$",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    ";",
    "&",
    "|",
    "<",
    ">",
    "#",
    "!",
    "*",
    "?",
    "~",
    "=",
    ",",
    " ",
    "\t",
    "\n",
    "\r",
    "-",
    "--",
    "/*",
    "*/",
    ":",
    ": ",
    "%",
    "a",
    "E",
    "7",
    "서",
    "\u{1}",
    "\u{7f}",
    "\u{85}",
    "\u{2028}",
    "$(echo ran)",
    "`echo ran`",
    "$HOME",
    "EOF",
    "\nEOF\n",
    "$$",
    "$'",
    "${",
    "$((",
    "<<",
    "[[ ",
    "case ",
    "esac",
    "\\\n",
];

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 0..6).prop_map(|fragments| fragments.concat())
}

fn for_any<S: Strategy>(cases: u32, values: S, holds: impl Fn(S::Value) -> TestCaseResult) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    TestRunner::new(config).run(&values, holds).unwrap_or_else(|failure| panic!("{failure}"));
}

pub fn for_any_text(cases: u32, holds: impl Fn(String) -> TestCaseResult) {
    for_any(cases, text(), holds);
}

/// `script` with `text` as the caller's at each `@`.
pub fn segments(script: &str, text: &str) -> Vec<Segment> {
    let parts = script.split('@').flat_map(|part| [Segment::Caller(text.into()), Segment::Author(part.into())]);
    parts.skip(1).collect()
}

fn quote(script: &str, text: &str) -> Result<String, String> {
    template::quote(&segments(script, text), Syntax::Shell, Dialect::Unknown)
}

/// Scripts that print `<TEXT>`, and whether they must take any text at all.
const PLACES: [(&str, bool); 29] = [
    ("printf %s \"$(v=(@); printf '<%s>' \"$v\")\"", true),
    ("export V=@; printf '<%s>' \"$V\"", false),
    ("printf '<%s>' @", true),
    ("printf '<%s>' '@'", true),
    ("printf '<%s>' \"@\"", true),
    ("printf '<%s>' $'@'", true),
    ("printf %s $'\\x3c@>'", true),
    ("e=; printf '<%s>' \"$e@\"", true),
    ("e=; printf '<%s>' $e@", true),
    ("v=@; printf '<%s>' \"$v\"", true),
    ("v=(a @ # it's\n); printf '<%s>' \"${v[1]}\"", true),
    ("# it's @\nprintf '<%s>' @ # \"@", true),
    ("printf %s \"$(printf '<%s>' @)\"", true),
    ("printf %s \"$(printf '<%s>' \"$(printf '%s' '@' .)\")\" | sed '$s/.>$/>/'", true),
    ("printf %s \"`printf '<%s>' @`\"", true),
    ("v=`printf '<%s>' \"@\"`; printf %s \"$v\"", true),
    ("printf %s \"$(case a in (b) ;; a) printf '<%s>' @;; esac)\"", true),
    ("for v in @; do printf '<%s>' \"$v\"; done", true),
    ("f() { printf '<%s>' \"$1\"; }; : $((1 << 2)) ${#} \\' \"\\\"\"; 2>&1 f @", true),
    ("[[ @ == \"@\" && ( a =~ (a|#) ) ]] && printf '<%s>' @", true),
    ("case @ in @) printf '<%s>' @;; esac", true),
    ("cat <(printf '<%s>' @)", true),
    ("cat <<EOF >/dev/null\nit's\nEOF\nprintf '<%s>' @", true),
    ("printf %s \"$(cat <<< '<'@'>')\"", true),
    ("head -c -1 <<EOF\n<@>\nEOF", false),
    ("head -c -1 <<'EOF'\n<@>\nEOF", false),
    ("head -c -1 <<-EOF\n\t$(printf '<%s>' @)\n\tEOF", false),
    ("printf %s \"$(cat <<\\EOF\n<@>\nEOF\n)\"", false),
    ("printf '<%s>' \"${unset:-@}\"", false),
];

#[test]
fn any_text_arrives_unchanged_or_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (script, takes_any) in PLACES {
        assert!(quote(script, "plain").is_ok(), "{script}");
        for_any_text(40, |text| {
            let Ok(quoted) = quote(script, &text) else {
                prop_assert!(!takes_any, "{script} refused it");
                return Ok(());
            };
            let output = Command::new("bash").args(["-c", &quoted]).current_dir(&folder).output().unwrap();
            prop_assert_eq!(String::from_utf8_lossy(&output.stdout), format!("<{text}>"), "{}", quoted);
            Ok(())
        });
    }
}

#[test]
fn plain_values_are_written_as_they_are() {
    for (script, text) in [
        ("wc -l /data/@/a.csv", "2024-01-01"),
        ("run --to=@ '@' \"@\"", "s3://lake/a_b.csv"),
        ("/opt/@/run.sh", "prod"),
        ("ls ~/{a,b}/@", "2024-01-01"),
        ("echo $((1 + @)) ${list[@]}; [[ @ -gt 1 ]]", "-3"),
        ("echo ${NAME:-@}", "서울"),
    ] {
        assert_eq!(quote(script, text), Ok(script.replace('@', text)));
    }
}

#[test]
fn refuses_the_places_where_bash_would_act_on_it() {
    for (script, text, why) in [
        ("@", "date", "name of a command"),
        ("true && A=1 >out \"@\" x", "date", "name of a command"),
        ("if true; then echo $(@); fi", "date", "name of a command"),
        ("@=1 ls", "PATH", "name of a command"),
        ("echo $((@))", "a[$(date)]", "arithmetic"),
        ("((n = '@'))", "a", "arithmetic"),
        ("[[ \"@\" -eq 1 ]]", "a", "arithmetic"),
        ("[[ 1 -lt @ ]]", "a", "arithmetic"),
        ("let n=@", "a", "arithmetic"),
        ("a[@]=1", "a", "arithmetic"),
        ("declare -i n=@", "a", "arithmetic"),
        ("declare @", "a[$(date)]=1", "name of a variable"),
        ("declare -a list=@", "($(date))", "array"),
        ("echo ${@}", "HOME", "${…}"),
        ("echo ${a:@}", "b", "${…}"),
        ("echo $@", "HOME", "`$`"),
        ("echo \"\\@\"", "$a", "backslash"),
        ("echo >&@", "$(date)", "twice"),
        ("cat <<@\na", "a", "delimiter"),
        ("cat <<'EOF'\nE@\nEOF", "OF\ndate", "end the here-document"),
        ("v=(v=(@))", "a\ndate", "intricate"),
        ("echo @", "a\0b", "NUL"),
    ] {
        let error = quote(script, text).unwrap_err();
        assert!(error.contains(why) && error.contains("`| safe`"), "{script}: {error}");
    }
}

#[test]
fn quoting_gives_a_result_or_a_reason_for_any_script() {
    let segment = prop_oneof![3 => text().prop_map(Segment::Author), 1 => text().prop_map(Segment::Caller)];
    for_any(5000, prop::collection::vec(segment, 0..8), |segments| {
        for syntax in [Syntax::Shell, Syntax::Sql, Syntax::Manifest] {
            let refusal = template::quote(&segments, syntax, Dialect::Unknown).err();
            prop_assert!(refusal.is_none_or(|why| why.contains("`| safe`")));
        }
        Ok(())
    });
    assert!(quote(&("$(".repeat(100_000) + "@"), "a").unwrap_err().contains("nests"));
}

/// Pieces of scripts, to be put together in any order. None hands text to a second interpreter.
const SYNTAX: [&str; 48] = [
    "echo ",
    "echo ",
    "echo ",
    "@",
    "@",
    "@",
    " @ ",
    "'",
    "'",
    "\"",
    "\"",
    "`",
    "\\",
    "\\\\",
    "$",
    "$(",
    ")",
    "(",
    "${v:-",
    "}",
    "{ ",
    "$((",
    "))",
    "$'",
    "$\"",
    "\n",
    "\n",
    "; ",
    " ",
    "#",
    " # ",
    " | ",
    " && ",
    "cat <<E\n",
    "cat <<'E'\n",
    "cat <<-E ",
    "\nE\n",
    "cat <(",
    "v=",
    "v=(",
    "$w",
    "[[ ",
    " ]]",
    " -eq ",
    "case a in ",
    "a) ",
    ";; ",
    "esac",
];

#[test]
fn no_script_lets_caller_text_run() {
    let folder = tempfile::tempdir().unwrap();
    let run = "echo r$((1+1))n";
    let text = |way: &&str| format!("{way};{run};$({run})`{run}`\n{run}\n#{way}");
    let ways_out = ["", "'", "\"", "\\", "\\'", "`", ")", "\nE\n", "}", "\"'", "'\""];
    let texts: Vec<_> = ways_out.iter().map(text).chain([format!("v[$({run} >&2)]")]).collect();
    let scripts = prop::collection::vec(prop::sample::select(&SYNTAX[..]), 1..10);
    for_any(1500, (scripts, prop::sample::select(texts)), |(pieces, text)| {
        let script = format!("echo {}", pieces.concat());
        if let Some(quoted) = quote(&script, &text).ok().filter(|quoted| *quoted != script) {
            let output = Command::new("bash").args(["-c", &quoted]).current_dir(&folder).output().unwrap();
            let printed = [output.stdout, output.stderr].concat();
            prop_assert!(!String::from_utf8_lossy(&printed).contains("r2n"), "{script:?}");
        }
        Ok(())
    });
}
