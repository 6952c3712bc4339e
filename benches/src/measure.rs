//! Times the sides of a contest in turn, so that the machine's drift falls on all of them alike.

use std::time::{Duration, Instant};

use crate::{Contest, Result, Workload};

const SAMPLE: Duration = Duration::from_millis(20);
const MOST_ROUNDS: usize = 21;
const FEWEST_ROUNDS: usize = 5;
/// A slow contest stops after this long, once it has had its fewest rounds.
const ALLOWANCE: Duration = Duration::from_secs(6);

/// Median nanoseconds per operation.
#[derive(Debug)]
pub struct Measurement {
    /// Our time.
    pub ours_ns: f64,
    /// Each peer's time, or the hint on how to install it.
    pub peers: Vec<(&'static str, Result<f64, String>)>,
    /// Further figures, by name.
    pub figures: Vec<(&'static str, f64)>,
}

/// Runs a contest.
///
/// # Errors
/// The first error of any workload, such as a wrong result.
pub fn measure(contest: Contest) -> Result<Measurement> {
    let mut ours = Side::calibrate(contest.ours)?;
    let mut peers = Vec::new();
    for peer in contest.peers {
        let side = match peer.workload {
            Ok(workload) => Ok(Side::calibrate(workload)?),
            Err(hint) => Err(hint),
        };
        peers.push((peer.name, side));
    }

    let started = Instant::now();
    for round in 0..MOST_ROUNDS {
        if round >= FEWEST_ROUNDS && started.elapsed() > ALLOWANCE {
            break;
        }
        ours.sample()?;
        for side in peers.iter_mut().filter_map(|(_, side)| side.as_mut().ok()) {
            side.sample()?;
        }
    }

    let mut figures: Vec<_> = contest
        .figures
        .into_iter()
        .map(|(name, take)| Ok((name, take()?)))
        .collect::<Result<_>>()?;
    let ours_ns = ours.median();
    figures.extend(contest.bytes.map(|bytes| ("gb_per_s", bytes as f64 / ours_ns)));
    let peers = peers.into_iter().map(|(name, side)| (name, side.map(Side::median))).collect();
    Ok(Measurement { ours_ns, peers, figures })
}

struct Side {
    workload: Workload,
    operations: u64,
    samples: Vec<f64>,
}

impl Side {
    /// Finds how many operations fill a sample, which warms the workload up too.
    fn calibrate(mut workload: Workload) -> Result<Self> {
        let mut operations = 1;
        // The first run may pay for compiling or for page faults.
        workload(operations)?;
        loop {
            let took = workload(operations)?;
            if took >= SAMPLE / 2 {
                return Ok(Self { workload, operations, samples: Vec::new() });
            }
            operations *= (SAMPLE.as_nanos() / took.as_nanos().max(1)).min(16) as u64;
        }
    }

    fn sample(&mut self) -> Result<()> {
        let took = (self.workload)(self.operations)?;
        self.samples.push(took.as_nanos() as f64 / self.operations as f64);
        Ok(())
    }

    fn median(mut self) -> f64 {
        self.samples.sort_by(f64::total_cmp);
        self.samples[self.samples.len() / 2]
    }
}
