//! The secrets that a server generates for itself. They are files in the home folder that only their owner can read.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::Path,
};

use tempfile::NamedTempFile;

use super::random_secret;

pub const SECRET_KEY_FILE: &str = "secret-key";
pub const ADMIN_PASSWORD_FILE: &str = "admin-password";

pub fn secret_key(home: &Path) -> io::Result<Option<String>> {
    read(&home.join(SECRET_KEY_FILE))
}

/// The generated password of `admin`, which client commands on this machine log in with.
pub fn admin_password(home: &Path) -> io::Result<Option<String>> {
    read(&home.join(ADMIN_PASSWORD_FILE))
}

/// The secret in `file`, which is generated if there is none. Two processes that race get the same one.
pub fn generate(home: &Path, file: &str) -> io::Result<String> {
    fs::create_dir_all(home)?;
    let mut draft = NamedTempFile::new_in(home)?;
    writeln!(draft, "{}", random_secret())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(home.join(file)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
        _ => fs::File::open(home)?.sync_all()?,
    }
    read(&home.join(file))?.ok_or_else(|| ErrorKind::NotFound.into())
}

pub fn forget_admin_password(home: &Path) -> io::Result<()> {
    unless_absent(fs::remove_file(home.join(ADMIN_PASSWORD_FILE))).map(drop)
}

fn read(path: &Path) -> io::Result<Option<String>> {
    Ok(unless_absent(fs::read_to_string(path))?.map(|text| text.trim().into()))
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
