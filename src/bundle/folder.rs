//! Reads a bundle from a disk.

use std::{
    cmp::Reverse,
    fs::{self, Metadata, OpenOptions},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{
    Bundle, Room,
    ignore::{IGNORE_FILE, Ignores, is_hidden},
    is_python, is_source, join, leaves_folder, problem, special_file,
};
use crate::{
    document::{Code, Problem},
    model::limits::{InputLimits, within},
};

/// A watched folder may hold this many times a bundle's number of files, since tasks write there.
const SURPLUS: usize = 20;

/// What a folder holds, before any of it is read.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    pub files: Vec<Listed>,
    /// What cannot be a part of a bundle. Each may be a whole folder.
    pub refused: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listed {
    pub path: String,
    pub size: u64,
    /// Where it is once links are followed, so that swapping one later does not mix two states of the folder.
    pub place: PathBuf,
    executable: bool,
    /// The inode and its time of change, which no program can set back.
    stamp: (u64, i64, i64),
}

struct Walk {
    root: PathBuf,
    most_files: usize,
    ignores: Ignores,
    /// The folders around the present one, to tell when a link leads back to one.
    around: Vec<PathBuf>,
    listing: Listing,
}

impl Listing {
    /// Fails when the folder as a whole cannot be listed.
    pub fn of(folder: &Path, limits: &InputLimits) -> Result<Self, Problem> {
        let unreadable = |error| unreadable(&folder.to_string_lossy(), &error);
        let root = folder.canonicalize().map_err(unreadable)?;
        let most_files = limits.max_bundle_files.saturating_mul(SURPLUS);
        let (ignores, listing) = Default::default();
        let mut walk = Walk { root: root.clone(), most_files, ignores, around: Vec::new(), listing };
        walk.enter("", root).map_err(unreadable)?;
        let count = walk.listing.files.len();
        if count > most_files {
            within("the folder's number of files", count, limits.max_bundle_files, "DAGWIND_MAX_BUNDLE_FILES")
                .map_err(|message| problem(&folder.to_string_lossy(), Code::LimitExceeded, message))?;
        }
        Ok(walk.listing)
    }
}

impl Walk {
    fn enter(&mut self, folder: &str, place: PathBuf) -> io::Result<()> {
        let mut entries = fs::read_dir(&place)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        if entries.iter().any(|entry| entry.file_name() == IGNORE_FILE)
            && let Err(problem) = self.take_rules(folder, &place)
        {
            // Without its rules, what the author wanted left out would be deployed.
            return Err(io::Error::other(problem.to_string()));
        }
        self.around.push(place);
        for entry in entries {
            let name = entry.file_name();
            let path = join(folder, &name.to_string_lossy());
            if self.listing.files.len() <= self.most_files
                && !is_hidden(&name.to_string_lossy())
                && let Err(problem) = self.visit(&path, &entry)
            {
                self.listing.refused.push(problem);
            }
        }
        self.around.pop();
        Ok(())
    }

    fn take_rules(&mut self, folder: &str, place: &Path) -> Result<(), Problem> {
        let path = join(folder, IGNORE_FILE);
        let (place, facts) = self.follow(&place.join(IGNORE_FILE)).ok_or_else(|| leaves_folder(&path))?;
        self.ignores.add(folder, &read(&place, facts.len()).map_err(|error| unreadable(&path, &error))?)
    }

    fn visit(&mut self, path: &str, entry: &fs::DirEntry) -> Result<(), Problem> {
        let found = match entry.metadata() {
            Ok(facts) if facts.is_symlink() => self.follow(&entry.path()),
            Ok(facts) => Some((entry.path(), facts)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(unreadable(path, &error)),
        };
        // A link that cannot be followed may stand for a folder.
        if self.ignores.name(path, found.as_ref().is_none_or(|(_, facts)| facts.is_dir())) {
            return Ok(());
        }
        let (place, facts) = found.ok_or_else(|| leaves_folder(path))?;
        if entry.file_name().to_str().is_none() {
            return Err(problem(path, Code::Encoding, "its name is not UTF-8; rename it"));
        }
        if facts.is_dir() {
            return self.enter(path, place).map_err(|error| unreadable(path, &error));
        }
        if !facts.is_file() {
            return Err(special_file(path));
        }
        let (executable, stamp) = (facts.mode() & 0o100 != 0, (facts.ino(), facts.ctime(), facts.ctime_nsec()));
        self.listing.files.push(Listed { path: path.to_owned(), size: facts.len(), place, executable, stamp });
        Ok(())
    }

    fn follow(&self, link: &Path) -> Option<(PathBuf, Metadata)> {
        let place = link.canonicalize().ok()?;
        let facts = place.metadata().ok()?;
        (place.starts_with(&self.root) && !self.around.contains(&place)).then_some((place, facts))
    }
}

fn unreadable(path: &str, error: &io::Error) -> Problem {
    problem(path, Code::Unreadable, format!("it cannot be read: {error}"))
}

/// Neither waits nor follows a link, should the file have been replaced since it was listed.
fn read(place: &Path, size: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(place)?;
    file.take(size).read_to_end(&mut content)?;
    Ok(content)
}

impl Bundle {
    /// The whole of a folder, or every reason why it cannot be a bundle.
    pub fn of_folder(folder: &Path, limits: &InputLimits) -> Result<Self, Vec<Problem>> {
        let Listing { files, mut refused } = Listing::of(folder, limits).map_err(|problem| vec![problem])?;
        let mut room = Room::new(limits);
        files.iter().try_for_each(|file| room.take(&file.path, file.size)).map_err(|problem| vec![problem])?;
        let mut bundle = Self::default();
        refused.extend(bundle.load(&files, limits));
        if refused.is_empty() { Ok(bundle) } else { Err(refused) }
    }

    /// Adds as many of `files` as the limits leave room for, Python and small ones first. Returns why not the rest.
    pub fn load<'a>(&mut self, files: impl IntoIterator<Item = &'a Listed>, limits: &InputLimits) -> Vec<Problem> {
        let bytes = usize::try_from(self.size()).unwrap_or(usize::MAX);
        let (mut room, mut problems) = (Room { limits, files: self.manifest.files.len(), bytes }, Vec::new());
        let mut files: Vec<&Listed> = files.into_iter().collect();
        files.sort_by_cached_key(|file| (Reverse((is_python(&file.path), is_source(&file.path))), file.size));
        for file in files {
            let content = room.take(&file.path, file.size);
            match content.and_then(|()| read(&file.place, file.size).map_err(|error| unreadable(&file.path, &error))) {
                Ok(content) => self.insert(file.path.clone(), content.into(), file.executable),
                Err(problem) => problems.push(problem),
            }
        }
        problems
    }
}
