//! `dagwind deploy`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use reqwest::{Method, header::CONTENT_TYPE};
use serde_json::Value;

use super::{
    Options,
    api::{Api, failure, items, text},
    files::read_text,
    output::{Consent, counted, named, note},
};
use crate::{
    bundle::{Bundle, is_python},
    document::{self, Problem},
    model::limits::InputLimits,
};

#[derive(Args)]
pub struct Deploy {
    /// A YAML or JSON document, a Python file that needs no other, or a folder.
    path: PathBuf,
    /// The bundle that a folder or Python file replaces. By default, its own name.
    #[arg(long)]
    name: Option<String>,
    /// Check everything and say what would change, but change nothing.
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    limits: InputLimits,
}

impl Deploy {
    pub fn run(self, options: &Options) -> Result<()> {
        let real = self.path.canonicalize().with_context(|| format!("cannot read {}", self.path.display()))?;
        let (api, file) = (&options.api()?, self.path.file_name().unwrap_or_default().to_string_lossy());
        let deployed = if real.is_dir() {
            let bundle = Bundle::of_folder(&real, &self.limits).map_err(|problems| refusal(problems, &self.path))?;
            // The path as it was typed, since a link such as `current` keeps its name while its target changes.
            let name = self.path.file_name().or(real.file_name()).unwrap_or_default().to_string_lossy();
            self.replace_bundle(api, &bundle, &name, &self.path)?
        } else if is_python(&file) {
            let mut bundle = Bundle::default();
            bundle.insert(file.to_string(), std::fs::read(&real)?.into(), false);
            self.replace_bundle(api, &bundle, file.trim_end_matches(".py"), self.folder())?
        } else {
            self.put_document(api, &file)?
        };
        self.report(&deployed, options)
    }

    fn folder(&self) -> &Path {
        if self.path.is_dir() { &self.path } else { self.path.parent().unwrap_or(&self.path) }
    }

    fn replace_bundle(&self, api: &Api, bundle: &Bundle, own_name: &str, folder: &Path) -> Result<Value> {
        let (name, archive) = (self.name.clone().unwrap_or_else(|| as_id(own_name)), bundle.pack()?);
        let put = |dry_run| put_bundle(api, &name, archive.clone(), dry_run)?.map_err(|it| refusal(it, folder));
        // Many projects call their folder `dags`, and one of them must not put out the DAGs of another unasked.
        let is_guess = self.name.is_none() && !self.dry_run && !self.consent.yes;
        if is_guess && api.find(&path!("/bundles/{}", name))?.is_some() {
            let preview = put(true)?;
            let lost = Vec::from_iter(items(&preview["deactivated"]).iter().map(text));
            if !lost.is_empty() {
                let question = format!(
                    "The bundle `{name}` has {}, which this lacks (--name keeps projects apart). Deactivate?",
                    named(&lost)
                );
                self.consent.ask(&question)?;
            }
        }
        put(self.dry_run)
    }

    fn put_document(&self, api: &Api, file: &str) -> Result<Value> {
        ensure!(self.name.is_none(), "--name is for a folder or a Python file; a document goes by its `dag_id`");
        let content = read_text(&self.path)?;
        // What is wrong with a document is for the server to say.
        let written = document::read_yaml::<Value>(&content, &self.limits);
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let dag_id = as_id(written.unwrap_or_default()["dag_id"].as_str().unwrap_or(stem));
        let request = api.request(Method::PUT, &path!("/dags/{}?dry_run={}", dag_id, self.dry_run));
        let mut deployed =
            judged(api.json(request.header(CONTENT_TYPE, "application/yaml").body(content)))?.map_err(|problems| {
                refusal(problems.into_iter().map(|it| Problem { file: file.into(), ..it }).collect(), self.folder())
            })?;
        deployed["warnings"].as_array_mut().into_iter().flatten().for_each(|warning| warning["file"] = file.into());
        Ok(deployed)
    }

    fn report(&self, deployed: &Value, options: &Options) -> Result<()> {
        if options.output.is_data() {
            return options.output.record(deployed);
        }
        let dags = items(&deployed["dags"]);
        options.output.list(dags, &["dag_id", "version", "change", "is_paused", "runs_due"])?;
        for warning in items(&deployed["warnings"]) {
            let line = warning["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
            let file = self.folder().join(text(&warning["file"]));
            note(&format!("warning: {}{line}: {}", file.display(), text(&warning["message"])));
        }
        let lost = Vec::from_iter(items(&deployed["deactivated"]).iter().map(text));
        if !lost.is_empty() {
            note(&format!("No longer in the bundle, and so inactive: {}.", named(&lost)));
        }
        note(&match deployed["bundle"].as_str() {
            _ if self.dry_run => "This was a dry run: nothing was changed.".into(),
            Some(bundle) => format!("Deployed revision {} of the bundle `{bundle}`.", deployed["revision"]),
            None => "Deployed.".into(),
        });
        Ok(())
    }
}

fn as_id(name: &str) -> String {
    name.replace(|letter: char| !letter.is_alphanumeric() && !"_-.".contains(letter), "_")
}

/// What was deployed, or else the problems of the files.
pub fn put_bundle(api: &Api, name: &str, archive: Vec<u8>, dry_run: bool) -> Result<Result<Value, Vec<Problem>>> {
    let request = api.request(Method::PUT, &path!("/bundles/{}?dry_run={}", name, dry_run));
    judged(api.json(request.header(CONTENT_TYPE, "application/gzip").body(archive)))
}

fn judged(reply: Result<Value>) -> Result<Result<Value, Vec<Problem>>> {
    reply.map(Ok).or_else(|error| {
        let problems = failure(&error).and_then(|it| serde_json::from_value(it.problem["problems"].clone()).ok());
        problems.map(Err).ok_or(error)
    })
}

/// Names each problem by a path that an editor can open.
pub fn refusal(problems: Vec<Problem>, folder: &Path) -> anyhow::Error {
    let count = counted(problems.len(), "problem");
    let line = |problem: Problem| {
        let file = Some(folder.join(&problem.file)).filter(|it| it.symlink_metadata().is_ok()).unwrap_or(folder.into());
        format!("\n{}", Problem { file: file.display().to_string(), ..problem }.to_string().replace('\n', "\n    "))
    };
    anyhow!("the files have {count}, so nothing was deployed:{}", problems.into_iter().map(line).collect::<String>())
}
