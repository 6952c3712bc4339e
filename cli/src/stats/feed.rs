//! The producing side: threads that decode files and send their pixels down a channel.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use xpuhal::channel::{Sender, Tensor};
use xpuhal::{Error, ErrorKind, Result};

use super::decode::{Pixels, decode};
use super::kernels::Layout;
use super::totals::Failure;
use super::walk::{Found, Share};

/// Smaller images travel together, since a piece costs about as much as decoding a thumbnail.
const GATHER_BYTES: usize = 256 << 10;

/// The files still to be decoded, and how the others went.
pub(super) struct Feed {
    ledger: Mutex<Ledger>,
    progress: ProgressBar,
    piece_bytes: usize,
}

pub(super) struct Ledger {
    pub(super) files: Share,
    pub(super) images: u64,
    pub(super) failed: Vec<Failure>,
}

impl Feed {
    /// No tensor will be larger than `piece_bytes`.
    pub(super) fn new(files: Share, progress: ProgressBar, piece_bytes: usize) -> Arc<Self> {
        let ledger = Mutex::new(Ledger { files, images: 0, failed: Vec::new() });
        Arc::new(Self { ledger, progress, piece_bytes })
    }

    /// Starts the decoders, as workers of the channel. It closes when the last of them ends.
    pub(super) fn start(self: &Arc<Self>, decoders: usize, sender: Sender) -> Result<()> {
        (0..decoders).try_for_each(|index| {
            let feed = self.clone();
            sender.clone().spawn(&format!("decoder-{index}"), move |sender| feed.work(sender))
        })
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, sender: &Sender) -> Result<()> {
        let mut gathered = Layout::ALL.map(|layout| Pixels { layout, bytes: Vec::new() });
        while let Some(found) = self.next_file(sender)? {
            match self.load(found) {
                Some(image) if image.bytes.len() >= GATHER_BYTES => self.send(&image, sender)?,
                Some(image) => {
                    let gathered = &mut gathered[image.layout as usize];
                    gathered.bytes.extend(image.bytes);
                    if gathered.bytes.len() >= GATHER_BYTES {
                        self.send(gathered, sender)?;
                        gathered.bytes.clear();
                    }
                }
                None => {}
            }
        }
        gathered.iter().try_for_each(|rest| self.send(rest, sender))
    }

    fn next_file(&self, sender: &Sender) -> Result<Option<Found>> {
        // A run of bad files sends nothing, and so would not notice the stop.
        if sender.channel().is_stopped() {
            return Err(ErrorKind::Closed.into());
        }
        Ok(self.ledger().files.next())
    }

    /// Decodes a file whole, so that a damaged one adds nothing, and notes how that went.
    fn load(&self, found: Found) -> Option<Pixels> {
        let image = found.and_then(|path| {
            std::panic::catch_unwind(|| decode(&path))
                .unwrap_or_else(|panic| Err(Error::from_panic("the decoder", panic).into()))
                .map_err(|error| Failure::new(&path, error))
        });
        self.progress.inc(1);
        let mut ledger = self.ledger();
        ledger.images += u64::from(image.is_ok());
        image.map_err(|failure| ledger.failed.push(failure)).ok()
    }

    /// Sends tensors of the shape `[pixels, channels]`.
    fn send(&self, pixels: &Pixels, sender: &Sender) -> Result<()> {
        let channels = pixels.layout.channels();
        for piece in pixels.bytes.chunks(self.piece_bytes / channels * channels) {
            sender.send(Tensor::new(&[piece.len() / channels, channels], piece)?)?;
        }
        Ok(())
    }
}
