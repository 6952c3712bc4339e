//! The file of `--trace`.

use std::fs::File;
use std::path::Path;

use xpuhal::Result;
use xpuhal::events::Graph;

use crate::output::file_error;

pub(super) struct Trace<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> Trace<'a> {
    /// Creates the file before the run, so that a bad path does not waste one.
    pub(super) fn create(path: &'a Path) -> Result<Self> {
        Ok(Self { path, file: File::create(path).map_err(|error| file_error(path, error))? })
    }

    pub(super) fn write(self, graph: &Graph) -> Result<()> {
        let recording = graph.recording()?;
        let written = match self.path.extension() {
            Some(extension) if extension == "dot" => recording.write_graphviz(self.file),
            _ => recording.write_trace(self.file),
        };
        written.map_err(|error| file_error(self.path, error))
    }
}
