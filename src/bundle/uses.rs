//! Which other files of a bundle a DAG file depends on.
//!
//! Parsing tells what a file imports and opens while it loads, but not what its tasks will. That is found here, in
//! the text: imports at any depth, and the names of scripts and templates. Finding too much costs a needless
//! version and finding too little runs old code, so a doubtful file counts.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    sync::LazyLock,
};

use regex::Regex;

use super::{Bundle, REQUIREMENTS, SCRIPTS, TEXTS, extension, ignore::folders_above, is_python, is_source, join};
use crate::model::dag::digest;

#[derive(Debug, Default)]
pub struct Uses {
    /// What a run keeps as it was when the run began.
    pub kept: BTreeSet<String>,
    /// What tasks may be the ones to write, and so must read as it is now.
    pub live: BTreeSet<String>,
    /// Whether the code looks at which files there are.
    pub lists_files: bool,
}

/// What one file's text refers to.
#[derive(Default)]
struct Mentions<'a> {
    files: BTreeSet<&'a str>,
    writes_files: bool,
    lists_files: bool,
}

struct Patterns {
    import: Regex,
    file_name: Regex,
    computed_import: Regex,
    write: Regex,
    list: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |source: &str| Regex::new(source).expect("the pattern is valid");
    let extensions = [&SCRIPTS[..], &TEXTS[..]].concat().join("|");
    Patterns {
        import: pattern(r"(?:from[ \t]+([\w.]+)[ \t]*)?(?:import|-m)(?-u:\b)[ \t]*(\([^)]*\)|(?:[\w.,\ \t]|\\\r?\n)*)"),
        file_name: pattern(&format!(r"([}}*]|%s)?([\w./-]*\.(?i:{extensions}))(?-u:\b)")),
        computed_import: pattern("import_module|__import__|run_module|walk_packages|iter_modules|import_string"),
        write: pattern(
            r#"open\(.*["'][wax][bt+]*["']|\.write\w*\(|shutil\.(copy|move)|\stee\s|[^>-]>>?\s*\S+\.(sql|hql|ya?ml|html)"#,
        ),
        list: pattern(r"glob\(|listdir\(|scandir\(|iterdir\(|walk\(|_modules\(|walk_packages\(|load_yaml_dags\("),
    }
});

pub struct Tracer<'a> {
    bundle: &'a Bundle,
    dag_files: &'a BTreeSet<String>,
    /// Python files, under each ending of their dotted name, since any folder may be on `sys.path`.
    modules: HashMap<String, Vec<&'a str>>,
    /// Sources, under the last part of their path.
    names: HashMap<&'a str, Vec<&'a str>>,
    /// What every Python file runs with.
    surroundings: Vec<&'a str>,
    mentions: HashMap<&'a str, Rc<Mentions<'a>>>,
    /// Of the paths of all sources.
    listing_digest: String,
}

impl<'a> Tracer<'a> {
    pub fn new(bundle: &'a Bundle, dag_files: &'a BTreeSet<String>) -> Self {
        let sources: Vec<&str> = bundle.paths().filter(|path| is_source(path)).collect();
        let (mut modules, mut names) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for &path in &sources {
            names.entry(file_name(path)).or_default().push(path);
            if let Some(module) = path.strip_suffix(".py") {
                let parts: Vec<&str> = module.trim_end_matches("/__init__").split('/').collect();
                (0..parts.len()).for_each(|start| modules.entry(parts[start..].join(".")).or_default().push(path));
            }
        }
        let is_plugin = |path: &str| {
            let names_base = |content: &bytes::Bytes| String::from_utf8_lossy(content).contains("AirflowPlugin");
            path.starts_with("plugins/") && is_python(path) && bundle.content(path).is_some_and(names_base)
        };
        let surroundings = sources.iter().copied().filter(|path| *path == REQUIREMENTS || is_plugin(path)).collect();
        let listing_digest = digest(sources.join("\0").as_bytes());
        Self { bundle, dag_files, modules, names, surroundings, mentions: HashMap::new(), listing_digest }
    }

    pub fn listing_digest(&self) -> &str {
        &self.listing_digest
    }

    /// `reads` is what the file imported and opened when it was last read.
    pub fn uses(&mut self, file: &str, reads: &[String]) -> Uses {
        let held = |path: &str| self.bundle.manifest.files.get_key_value(path).map(|(path, _)| path.as_str());
        let mut pending: Vec<&'a str> = reads.iter().map(String::as_str).chain([file]).filter_map(held).collect();
        pending.extend(self.surroundings.iter().filter(|_| is_python(file)));
        let certain: BTreeSet<&str> = pending.iter().copied().collect();
        let (mut reached, mut writes_files, mut uses) = (certain.clone(), false, Uses::default());
        while let Some(path) = pending.pop() {
            let mentions = self.mentions_of(path);
            pending.extend(mentions.files.iter().filter(|path| reached.insert(path)));
            writes_files |= mentions.writes_files;
            uses.lists_files |= mentions.lists_files;
        }
        for path in reached.into_iter().filter(|path| *path != file) {
            let kind = extension(path);
            let is_kept = certain.contains(path) || SCRIPTS.contains(&&*kind) || !(writes_files || kind == "json");
            if is_kept { &mut uses.kept } else { &mut uses.live }.insert(path.to_owned());
        }
        uses
    }

    fn mentions_of(&mut self, path: &'a str) -> Rc<Mentions<'a>> {
        if let Some(known) = self.mentions.get(path) {
            return known.clone();
        }
        let content = self.bundle.content(path).filter(|_| is_source(path));
        let found = Rc::new(content.map(|content| self.find(&String::from_utf8_lossy(content))).unwrap_or_default());
        self.mentions.insert(path, found.clone());
        found
    }

    fn find(&self, text: &str) -> Mentions<'a> {
        let mut files = BTreeSet::new();
        for import in PATTERNS.import.captures_iter(text) {
            let package = import.get(1).map_or("", |package| package.as_str());
            let names = import[2].split(|letter: char| !(letter.is_alphanumeric() || "_.".contains(letter)));
            names.for_each(|name| files.extend(self.imported(&format!("{package}.{name}"))));
        }
        let mut endings: BTreeSet<&str> =
            PATTERNS.computed_import.is_match(text).then_some(".py").into_iter().collect();
        for mention in PATTERNS.file_name.captures_iter(text) {
            let path = mention.get(2).map_or("", |path| path.as_str());
            let name = file_name(path);
            if name.starts_with('.') || (mention.get(1).is_some() && name == path) {
                endings.insert(name);
            } else {
                files.extend(self.named(path));
            }
        }
        // A name that the code puts together, such as `f"sql/{table}.sql"`, may be that of any file which ends so.
        for ending in endings {
            files.extend(self.bundle.paths().filter(|path| path.ends_with(ending) && !self.dag_files.contains(*path)));
        }
        Mentions { files, writes_files: PATTERNS.write.is_match(text), lists_files: PATTERNS.list.is_match(text) }
    }

    /// The modules that importing a dotted name may load, with the packages around them.
    fn imported(&self, dotted: &str) -> Vec<&'a str> {
        let parts: Vec<&str> = dotted.split('.').filter(|part| !part.is_empty()).collect();
        // Files written for Airflow's home folder call the bundle's root `dags`.
        let spellings = [&parts[..], parts.strip_prefix(&["dags"]).unwrap_or_default()];
        let beginnings = spellings.into_iter().flat_map(|parts| (1..=parts.len()).map(|end| parts[..end].join(".")));
        let modules: Vec<&str> = beginnings.filter_map(|name| self.modules.get(&name)).flatten().copied().collect();
        let packages = modules.iter().flat_map(|module| folders_above(module)).filter_map(|folder| {
            Some(self.bundle.manifest.files.get_key_value(&join(folder, "__init__.py"))?.0.as_str())
        });
        packages.chain(modules.iter().copied()).collect()
    }

    fn named(&self, mention: &str) -> impl Iterator<Item = &'a str> {
        let mention = mention.rsplit("./").next().unwrap_or(mention).trim_start_matches('/');
        let candidates = self.names.get(file_name(mention)).into_iter().flatten().copied();
        candidates.filter(move |path| path.ends_with(mention) || mention.ends_with(path))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
