//! What a bundle's `requirements.txt` tells us. Installing it is left to uv.

use std::{fs, io, path::Path, sync::LazyLock};

use regex::Regex;

pub const FILE: &str = "requirements.txt";

pub const OVERRIDES: &str = include_str!("../../../clients/sdk/environment/overrides.txt");
const ALWAYS: &str = include_str!("../../../clients/sdk/environment/always.txt");
const COMPANIONS: &str = include_str!("../../../clients/sdk/environment/companions.txt");

const DEEPEST_INCLUDE: u32 = 4;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

/// The file's text, followed by that of the files that it includes. None if the bundle has none.
pub fn read(root: &Path) -> io::Result<Option<String>> {
    match with_includes(&root.join(FILE), DEEPEST_INCLUDE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
}

fn with_includes(path: &Path, depth: u32) -> io::Result<String> {
    static INCLUDE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^\s*(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)"));
    // PowerShell's `pip freeze >` writes UTF-16, which its byte order mark gives away.
    let own = encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned();
    let included = INCLUDE.captures_iter(&own).filter(|_| depth > 0).map(|found| path.with_file_name(&found[1]));
    // One that is missing, or is a URL, is for uv to report or to fetch.
    let included: Vec<String> = included.filter_map(|path| with_includes(&path, depth - 1).ok()).collect();
    Ok([own, included.join("\n")].join("\n"))
}

/// What is installed beside a bundle's own requirements, if it has any.
pub fn beside(requirements: Option<&str>) -> String {
    static NAMES_SQLALCHEMY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?im)^\s*sqlalchemy\s*[\[<>=!~@]"));
    let Some(requirements) = requirements else { return ALWAYS.into() };
    // From 2.1, `postgresql://` means psycopg 3, which older providers do not install.
    let limit = if NAMES_SQLALCHEMY.is_match(requirements) { "" } else { "SQLAlchemy<2.1\n" };
    [ALWAYS, COMPANIONS, limit].concat()
}

/// The release of Airflow that they pin, which says whose defaults the bundle's files expect.
pub fn airflow_major(requirements: &str) -> Option<u8> {
    static PIN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?im)^\s*apache[-_]airflow(?:[-_]core)?\s*(?:\[[^\]]*\])?\s*(?:[=~]=\s*(\d+)|>=\s*(3))")
    });
    PIN.captures(requirements)?.iter().skip(1).flatten().next()?.as_str().parse().ok()
}
