//! What only Ascend has: its channels, and its built-in histogram, which is a real foreign call.

use std::time::Duration;

use hal_conformance::Suite;
use xpuhal::ascend::Histogram;
use xpuhal::backend::{HostTensor, Message};
use xpuhal::{Device, ElementType, Error, ErrorKind, Result};

const CHANNEL_LIMIT: Option<Duration> = Some(Duration::from_secs(5));

pub(super) fn add_cases(suite: Suite, device: &Device) -> Suite {
    if device.properties().backend != "ascend" {
        return suite;
    }
    suite
        .case("ascend::the_built_in_histogram_counts_exactly", histogram)
        .case("ascend::a_channel_gives_back_what_was_sent", channel)
}

fn histogram(device: &Device) -> Result<()> {
    let histogram = Histogram::new(device).map_err(skip_if_not_installed)?;
    // Every value occurs a different number of times, and more often than a byte can count.
    let bytes: Vec<u8> =
        (0..=255).flat_map(|value| vec![value; 900 + 3 * usize::from(value)]).collect();
    let (uploads, counting) = (device.queue()?, device.queue()?);
    let (values, counts) = (device.upload(&bytes)?, device.alloc(Histogram::BINS)?);
    for (first, stride) in [(0, 1), (2, 3)] {
        let workspace = device.alloc(histogram.workspace_bytes(bytes.len() / stride, stride)?)?;
        uploads.fill(&counts, 7)?;
        counting.submit(&histogram.command(
            &values.slice(first..)?,
            stride,
            &counts,
            &workspace,
        )?)?;
        let expected: Vec<_> = (0..256).map(|value| (900 + 3 * value) / stride as u32).collect();
        expect(uploads.read_to_vec(&counts)? == expected, "aclnnHistc's counts are wrong")?;
    }
    Ok(())
}

fn channel(device: &Device) -> Result<()> {
    let channels = device.backend().channels().ok_or(ErrorKind::Unsupported)?;
    let name = format!("xpuhal-check-{}", std::process::id());
    let mut channel = channels.open(&name, Some(4)).map_err(skip_if_not_installed)?;
    let tensor = HostTensor::new(ElementType::U16, vec![3, 5], Vec::from_iter(0..30))?;
    let messages = [Message::Tensors(vec![tensor]), Message::EndOfSequence];
    messages.iter().try_for_each(|message| channel.send(message, CHANNEL_LIMIT))?;
    expect(channel.depth()? == messages.len(), "the channel's depth is wrong")?;
    for message in messages {
        expect(channel.receive(CHANNEL_LIMIT)? == message, "a message changed on its way")?;
    }
    match channel.receive(Some(Duration::from_millis(10))) {
        Err(error) if error.kind() == ErrorKind::TimedOut => channel.destroy(),
        other => other.and_then(|_| expect(false, "an empty channel gave a message")),
    }
}

fn skip_if_not_installed(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable => error.with_kind(ErrorKind::Unsupported),
        _ => error,
    }
}

fn expect(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::Failed, otherwise)) }
}
