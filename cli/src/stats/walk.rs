//! Finds the image files under the given paths, without ever holding a list of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::totals::Failure;

pub(super) const EXTENSIONS: [&str; 9] =
    ["png", "jpg", "jpeg", "jpe", "jfif", "webp", "bmp", "tif", "tiff"];

/// An image file, or a place where one may be that cannot be read.
pub type Found = Result<PathBuf, Failure>;

/// One rank's files. Every rank walks all the folders, and keeps one file in so many.
pub(super) struct Share {
    files: Box<dyn Iterator<Item = (usize, Found)> + Send>,
    rank: usize,
    ranks: usize,
    seen: DefaultHasher,
}

impl Share {
    pub(super) fn new(paths: &[PathBuf], rank: usize, ranks: usize) -> Self {
        let files = Box::new(image_files(paths).enumerate());
        Self { files, rank, ranks, seen: DefaultHasher::new() }
    }

    /// The same for all ranks only if they saw the same files in the same order.
    pub(super) fn fingerprint(&self) -> u64 {
        self.seen.finish()
    }
}

impl Iterator for Share {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        self.files.find_map(|(index, found)| {
            found.as_ref().ok().hash(&mut self.seen);
            (index % self.ranks == self.rank).then_some(found)
        })
    }
}

/// Every file with an image's extension, in the file system's order.
pub fn image_files(paths: &[PathBuf]) -> impl Iterator<Item = Found> + use<> {
    let walks: Vec<_> = paths.iter().map(|path| WalkDir::new(path).follow_links(true)).collect();
    walks.into_iter().flatten().filter_map(|entry| match entry {
        Ok(entry) if entry.file_type().is_file() && is_image(entry.path()) => {
            Some(Ok(entry.into_path()))
        }
        Ok(_) => None,
        Err(error) => hidden_images(&error).map(Err),
    })
}

fn is_image(path: &Path) -> bool {
    path.extension().is_some_and(|found| EXTENSIONS.iter().any(|e| found.eq_ignore_ascii_case(e)))
}

/// A failure, unless the error is about a link that loops, or a broken one that names no image.
fn hidden_images(error: &walkdir::Error) -> Option<Failure> {
    // A link to a folder above it has no I/O error.
    let (cause, path) = (error.io_error()?, error.path().unwrap_or(Path::new("")));
    #[cfg(unix)]
    if cause.raw_os_error() == Some(libc::ELOOP) {
        return None;
    }
    let is_dangling = cause.kind() == std::io::ErrorKind::NotFound && path.is_symlink();
    (is_image(path) || !is_dangling).then(|| Failure::new(path, cause))
}
