//! Four frames go through a small pipeline, and the third is corrupt. Writes what happened as a
//! trace and as Graphviz:
//!
//!     cargo run -p hal-events --example pipeline -- trace.json graph.dot

use std::fs::File;

use hal_events::cpu::{self, Read, Write};
use hal_events::hal::{Command, Device, Place};
use hal_events::{Error, ErrorKind, Graph, Node, Result};

const PIXELS: usize = 1 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, graph) = (cpu::open(0)?, Graph::builder().record(1000).build()?);
    let start = graph.user_event("start");
    let frames = (0..4).map(|frame| add_frame(&graph, &device, start.node(), frame));
    let frames = frames.collect::<Result<Vec<_>>>()?;
    let publish = graph.node().label("publish").after_all(&frames).task(|| Ok(()));
    let close = graph.node().label("close").after_all(&frames).cleanup().task(|| Ok(()));
    start.complete();

    close.wait()?;
    if let Err(error) = publish.wait() {
        println!("{error}");
    }
    let (recording, mut paths) = (graph.recording()?, std::env::args_os().skip(1));
    if let Some(path) = paths.next() {
        recording.write_trace(File::create(path)?)?;
    }
    if let Some(path) = paths.next() {
        recording.write_graphviz(File::create(path)?)?;
    }
    Ok(())
}

fn add_frame(graph: &Graph, device: &Device, start: &Node, frame: u8) -> Result<Node> {
    let host = device.alloc_in::<u8>(Place::Pinned, PIXELS)?;
    let (pixels, linear) = (device.alloc::<u8>(PIXELS)?, device.alloc::<f32>(PIXELS)?);
    let copy = Command::copy(&host, &pixels)?;
    let gamma = cpu::kernel(device, (Read(&pixels), Write(&linear)), |(pixels, linear)| {
        linear.iter_mut().zip(pixels).for_each(|(to, &from)| *to = f32::from(from).powi(2));
        Ok(())
    })?;

    let step = |name| graph.node().label(format!("{name} {frame}"));
    let decode = step("decode").after(start).task(move || {
        if frame == 2 {
            return Err(Error::new(ErrorKind::InvalidInput, "bad header"));
        }
        host.map_mut()?.fill(frame);
        Ok(())
    });
    let upload = step("upload").after(&decode).command(copy);
    Ok(step("gamma").after(&upload).command(gamma))
}
