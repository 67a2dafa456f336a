//! The machine's Postgres server programs, and the account that runs them.

use std::{
    cmp::Reverse,
    env,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};
use nix::unistd::{Gid, Uid, User};

const OLDEST_MAJOR: u32 = 14;

/// Where Debian and Red Hat keep them, off the PATH.
const PLACES: [&str; 2] = ["/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"];

#[derive(Clone, Copy)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// Our own, unless we are root, as whom Postgres refuses to run.
    pub fn for_folder(folder: &Path) -> anyhow::Result<Self> {
        if !Uid::effective().is_root() {
            return Ok(Self { uid: Uid::effective().as_raw(), gid: Gid::effective().as_raw() });
        }
        if let Some(facts) = folder.metadata().ok().filter(|facts| facts.uid() != 0) {
            return Ok(Self { uid: facts.uid(), gid: facts.gid() });
        }
        let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
        let user = user.context("Postgres cannot run as root, and there is no user `postgres`; create one")?;
        Ok(Self { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }
}

pub struct Programs {
    folder: PathBuf,
    major: u32,
}

impl Programs {
    pub fn for_new_data(account: Account) -> anyhow::Result<Self> {
        Self::all(account).find(|programs| programs.major >= OLDEST_MAJOR).with_context(|| {
            format!(
                "this machine has no Postgres server, version {OLDEST_MAJOR} or later; install one (`apt install \
                 postgresql` or `dnf install postgresql-server`), or set DAGWIND_DATABASE_URL"
            )
        })
    }

    pub fn for_data(version: &str, data: &Path, account: Account) -> anyhow::Result<Self> {
        let mut others = Vec::new();
        for programs in Self::all(account) {
            if programs.major.to_string() == version {
                return Ok(programs);
            }
            others.push(programs.major.to_string());
        }
        others.sort();
        others.dedup();
        let present =
            if others.is_empty() { "no Postgres server".into() } else { format!("only {}", others.join(", ")) };
        bail!(
            "the data in {} needs Postgres {version}, and this machine has {present}; install Postgres {version} \
             again, or move the data to a newer one with pg_upgrade",
            data.display()
        )
    }

    /// Those that `account` can run: the user's own choices first, then the newest.
    fn all(account: Account) -> impl Iterator<Item = Self> {
        let probe = move |folder: PathBuf| Self::probe(&folder, account);
        let on_path = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let configured = std::iter::once_with(|| {
            let answer = Command::new("pg_config").arg("--bindir").output().ok()?;
            Some(PathBuf::from(String::from_utf8(answer.stdout).ok()?.trim()))
        });
        let installed = std::iter::once_with(move || {
            let folders = PLACES.into_iter().flat_map(glob::glob).flatten().flatten();
            let mut found: Vec<Self> = folders.filter_map(probe).collect();
            found.sort_by_key(|programs| Reverse(programs.major));
            found
        });
        on_path.into_iter().chain(configured.flatten()).filter_map(probe).chain(installed.flatten())
    }

    fn probe(folder: &Path, account: Account) -> Option<Self> {
        let folder = folder.join("initdb").canonicalize().ok()?.parent()?.to_owned();
        let unknown = Self { folder, major: 0 };
        let answer =
            String::from_utf8(unknown.command("postgres", account).arg("--version").output().ok()?.stdout).ok()?;
        let major = answer.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty())?;
        Some(Self { major: major.parse().ok()?, ..unknown })
    }

    /// It is told none of our environment, which may hold secrets and settings meant for another Postgres.
    pub fn command(&self, name: &str, account: Account) -> Command {
        let mut command = Command::new(self.folder.join(name));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").current_dir("/");
        if Uid::effective().is_root() {
            command.uid(account.uid).gid(account.gid);
        }
        command
    }
}
