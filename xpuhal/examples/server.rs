//! A server loop on tokio. Requests share a pool that holds only a few of them, each runs a kernel,
//! and clients hang up at random: in the pool's line, during the kernel, or while the reply is read.
//!
//! `cargo run -p xpuhal --features pool --example server`

use std::error::Error;
use std::time::Duration;

use tokio::task::JoinSet;
use xpuhal::cpu::{Read, Write};
use xpuhal::pool::Pool;
use xpuhal::{Device, Place, Queue, Result};

const REQUESTS: u32 = 400;
const MOST_ELEMENTS: u32 = 16 << 10;
const BUDGET: usize = 512 << 10;

#[derive(Clone)]
struct Server {
    memory: Pool,
    staging: Pool,
}

impl Server {
    /// Every buffer is written whole before it is read, so none needs zeroing.
    fn new(device: &Device) -> Self {
        Self {
            memory: Pool::with_budget(device, Place::Device, BUDGET).unzeroed(),
            staging: Pool::with_budget(device, Place::Pinned, BUDGET).unzeroed(),
        }
    }

    /// Squares the numbers. The future may be dropped at any `await`: its buffers then go back,
    /// and whoever gets them next is ordered after the commands that it had submitted.
    async fn square(&self, numbers: &[u32], queue: &Queue) -> Result<Vec<u32>> {
        // Two pools are always asked in the same order, and one pool for everything at once.
        let staged = self.staging.acquire_async(numbers.len(), queue).await?;
        let buffers = self.memory.acquire_many_async(&[numbers.len(); 2], queue).await?;
        let (input, output) = (&buffers[0], &buffers[1]);

        staged.map_mut_async().await?.copy_from_slice(numbers);
        queue.copy(&staged, input)?;
        queue.submit(&xpuhal::cpu::kernel(
            queue.device(),
            (Read(input), Write(output)),
            |(x, y)| {
                y.iter_mut().zip(x).for_each(|(y, x): (_, &u32)| *y = x.wrapping_mul(*x));
                Ok(())
            },
        )?)?;
        queue.copy(output, &staged)?;

        // The next request need not wait for this one's reply.
        drop(buffers);
        Ok(staged.map_async().await?.to_vec())
    }
}

/// Sends one request, and returns whether the reply came in time.
async fn client(server: Server, queue: Queue, id: u32) -> Result<bool> {
    let mut random = fastrand::Rng::with_seed(id.into());
    tokio::time::sleep(Duration::from_millis((id / 20).into())).await;
    let numbers: Vec<_> = (id..).take(random.u32(1..=MOST_ELEMENTS) as usize).collect();
    let patience =
        if random.bool() { Duration::from_micros(random.u64(..3000)) } else { Duration::MAX };

    let Ok(reply) = tokio::time::timeout(patience, server.square(&numbers, &queue)).await else {
        return Ok(false);
    };
    let expected = numbers.iter().map(|x| x.wrapping_mul(*x));
    assert!(expected.eq(reply?), "request {id} was given a wrong reply");
    Ok(true)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let device = xpuhal::open("cpu")?;
    let (server, queues) = (Server::new(&device), [device.queue()?, device.queue()?]);

    let mut clients = JoinSet::new();
    for (id, queue) in (0..REQUESTS).zip(queues.iter().cycle()) {
        clients.spawn(client(server.clone(), queue.clone(), id));
    }
    let mut answered = 0;
    while let Some(outcome) = clients.join_next().await {
        answered += u32::from(outcome??);
    }
    for queue in &queues {
        queue.mark()?.await?;
    }

    println!("{answered} requests answered correctly, {} cancelled", REQUESTS - answered);
    for pool in [&server.memory, &server.staging] {
        let stats = pool.stats();
        assert_eq!(stats.largest_free_block, BUDGET, "all memory should be back: {stats:?}");
        println!(
            "{pool:?}: {} waits, {} of {BUDGET} bytes live at the peak, {} driver allocation",
            stats.waits, stats.peak_live_bytes, stats.driver_allocations
        );
    }
    Ok(())
}
