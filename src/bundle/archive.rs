//! Bundles as tar.gz. Nothing touches a disk: a link becomes a copy of what it leads to inside the archive.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use bytes::Bytes;
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use tar::EntryType;

use super::{
    Bundle, Room,
    ignore::{IGNORE_FILE, Ignores, folders_above},
    join, leaves_folder, parent, problem, special_file,
};
use crate::{
    document::{Code, Problem},
    model::limits::{InputLimits, within},
};

/// What problems with the archive as a whole are filed under.
pub const ARCHIVE: &str = "the archive";

/// What tar may spend on each file besides its content: headers, a long name and padding.
const OVERHEAD: u64 = 3072;

/// The longest path and name that every worker's file system takes, in bytes.
const LONGEST_PATH: usize = 768;
const LONGEST_NAME: usize = 255;

/// How many links one path may lead through, as on Linux.
const MOST_HOPS: usize = 40;

const MOST_PROBLEMS: usize = 100;

enum Node {
    File {
        content: Bytes,
        executable: bool,
    },
    /// Its target, from the archive's root unless that starts with `/`.
    Link(String),
    Special,
}

#[derive(Default)]
struct Tree {
    nodes: BTreeMap<String, Node>,
    problems: Vec<Problem>,
}

impl Bundle {
    pub fn unpack(archive: &[u8], limits: &InputLimits) -> Result<Self, Vec<Problem>> {
        let mut tree = Tree::default();
        let unpacked = tree.read(archive, limits).and_then(|()| tree.flatten(limits));
        let mut problems = tree.problems;
        problems.truncate(MOST_PROBLEMS);
        match unpacked {
            Ok(bundle) if problems.is_empty() => Ok(bundle),
            unpacked => Err(problems.into_iter().chain(unpacked.err()).collect()),
        }
    }

    pub fn pack(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, entry) in &self.manifest.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(entry.size);
            header.set_mode(if entry.executable { 0o755 } else { 0o644 });
            archive.append_data(&mut header, path, &self.content(path).ok_or(io::ErrorKind::NotFound)?[..])?;
        }
        archive.into_inner()?.finish()
    }
}

fn damaged(error: io::Error) -> Problem {
    let message = format!("it is not a whole tar.gz ({error}); make one with `tar -czf bundle.tar.gz -C FOLDER .`");
    problem(ARCHIVE, Code::Unreadable, message)
}

impl Tree {
    fn read(&mut self, archive: &[u8], limits: &InputLimits) -> Result<(), Problem> {
        within("its size, in bytes,", archive.len(), limits.max_bundle_bytes, "DAGWIND_MAX_BUNDLE_BYTES")
            .map_err(|message| problem(ARCHIVE, Code::LimitExceeded, message))?;
        // The limits are checked file by file. This bounds the rest: headers, and what follows the last file.
        let most = limits.max_bundle_bytes as u64 + (limits.max_bundle_files as u64 + 8) * OVERHEAD;
        let mut stream = MultiGzDecoder::new(archive).take(most);
        let read = self.read_entries(&mut stream, limits);
        // Only the end of the stream has the checksum.
        let read = read.and_then(|()| io::copy(&mut stream, &mut io::sink()).map(drop).map_err(damaged));
        if stream.limit() == 0 {
            let message = format!(
                "unpacked, it is past the limit of {} bytes (DAGWIND_MAX_BUNDLE_BYTES)",
                limits.max_bundle_bytes
            );
            return Err(problem(ARCHIVE, Code::LimitExceeded, message));
        }
        read
    }

    fn read_entries(&mut self, stream: impl Read, limits: &InputLimits) -> Result<(), Problem> {
        let mut room = Room::new(limits);
        for entry in tar::Archive::new(stream).entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let kind = entry.header().entry_type();
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let path = inside(&entry.path_bytes());
            room.take(path.as_ref().unwrap_or_else(|problem| &problem.file), entry.size())?;
            let Ok(path) = path.map_err(|problem| self.problems.push(problem)) else { continue };
            let target = entry.link_name_bytes().unwrap_or_default();
            let target = String::from_utf8_lossy(&target[..target.len().min(LONGEST_PATH)]).into_owned();
            let node = match kind {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let mut content = Vec::with_capacity(usize::try_from(entry.size()).unwrap_or_default());
                    entry.read_to_end(&mut content).map_err(damaged)?;
                    if content.len() as u64 != entry.size() {
                        return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
                    }
                    let executable = entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
                    Node::File { content: content.into(), executable }
                }
                EntryType::Symlink if !target.starts_with('/') => Node::Link(join(parent(&path), &target)),
                EntryType::Symlink | EntryType::Link => Node::Link(target),
                _ => Node::Special,
            };
            self.nodes.insert(path, node);
        }
        Ok(())
    }

    /// The path with no link in it, unless it leaves the archive.
    fn resolve(&self, path: &str) -> Option<String> {
        let (mut resolved, mut hops) = (String::new(), 0);
        let mut ahead: Vec<&str> = path.split('/').rev().collect();
        while let Some(name) = ahead.pop() {
            match name {
                "" | "." => continue,
                ".." if resolved.is_empty() => return None,
                ".." => resolved = parent(&resolved).to_owned(),
                name => resolved = join(&resolved, name),
            }
            if let Some(Node::Link(target)) = self.nodes.get(&resolved) {
                hops += 1;
                if hops > MOST_HOPS || target.starts_with('/') {
                    return None;
                }
                resolved.clear();
                ahead.extend(target.split('/').rev());
            }
        }
        Some(resolved)
    }

    /// The paths inside a folder, relative to it.
    fn beneath(&self, folder: &str) -> Vec<&str> {
        let prefix = format!("{folder}/");
        self.nodes.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix)).collect()
    }

    fn ignores(&self) -> Result<Ignores, Problem> {
        let mut ignores = Ignores::default();
        for path in self.nodes.keys().filter(|path| path.rsplit('/').next() == Some(IGNORE_FILE)) {
            if let Some(Node::File { content, .. }) = self.resolve(path).and_then(|path| self.nodes.get(&path)) {
                ignores.add(parent(path), content)?;
            }
        }
        Ok(ignores)
    }

    fn flatten(&mut self, limits: &InputLimits) -> Result<Bundle, Problem> {
        let ignores = self.ignores()?;
        let (mut bundle, mut room, mut problems) = (Bundle::default(), Room::new(limits), Vec::new());
        let mut pending: Vec<String> = self.nodes.keys().rev().filter(|path| !ignores.cover(path)).cloned().collect();
        for path in pending.iter().filter(|path| folders_above(path).any(|folder| self.nodes.contains_key(folder))) {
            problems.push(problem(path, Code::UnsafePath, "the archive has a file or link where its folder should be"));
        }
        while let Some(path) = pending.pop() {
            let resolved = inside(path.as_bytes()).ok().and_then(|path| self.resolve(&path));
            let node = resolved.as_ref().and_then(|resolved| self.nodes.get(resolved));
            room.take(&path, if let Some(Node::File { content, .. }) = node { content.len() as u64 } else { 0 })?;
            match node {
                Some(Node::File { content, executable }) => bundle.insert(path, content.clone(), *executable),
                Some(_) => problems.push(special_file(&path)),
                None if ignores.name(&path, true) => {}
                None => {
                    let folder = resolved.filter(|folder| !folders_above(&path).any(|above| above == folder));
                    let inner = folder.map(|folder| self.beneath(&folder)).unwrap_or_default();
                    problems.extend(inner.is_empty().then(|| leaves_folder(&path)));
                    // They count now, or links to links could queue up more than memory holds.
                    Room { files: room.files + pending.len() + inner.len(), ..room }.take(&path, 0)?;
                    pending.extend(inner.into_iter().map(|name| join(&path, name)).filter(|path| !ignores.cover(path)));
                }
            }
        }
        self.problems.append(&mut problems);
        Ok(bundle)
    }
}

/// An entry's path without `./`, if a worker can write it inside a folder.
fn inside(path: &[u8]) -> Result<String, Problem> {
    let shown = String::from_utf8_lossy(&path[..path.len().min(LONGEST_PATH)]).replace('\0', "\u{fffd}");
    let names: Vec<&str> = shown.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let (code, message) = if path.len() > LONGEST_PATH || names.iter().any(|name| name.len() > LONGEST_NAME) {
        (Code::LimitExceeded, format!("a path may have {LONGEST_PATH} bytes, and a name in it {LONGEST_NAME}"))
    } else if shown.as_bytes() != path {
        (Code::Encoding, "its name is not UTF-8; rename it".to_owned())
    } else if shown.starts_with('/') || names.is_empty() || names.contains(&"..") {
        (Code::UnsafePath, "a path in a bundle is relative, and has no `..`".to_owned())
    } else {
        return Ok(names.join("/"));
    };
    Err(problem(&shown, code, message))
}
