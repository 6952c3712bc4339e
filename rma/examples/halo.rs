//! Smooths a torus that is cut into tiles, exchanging their edges in each kind of epoch in turn.

mod support;

use std::collections::BTreeSet;

use hal_rma::{Comm, Epoch, Layout, Own, Result, Window};

/// A tile's side, without and with its halo.
const TILE: usize = 16;
const PITCH: usize = TILE + 2;
const STEPS: usize = 10;

#[derive(Clone, Copy, Debug)]
enum Style {
    Fence,
    PostStart,
    Lock,
}

fn main() -> Result<()> {
    support::job().run(|world| {
        let tiling = Tiling::new(world);
        let expected = tiling.serial();
        for epoch in [Style::Fence, Style::PostStart, Style::Lock] {
            let tile = tiling.parallel(world, epoch)?;
            assert!(tiling.cells().all(|(own, whole)| tile[own] == expected[whole]), "{epoch:?}");
            if world.rank() == 0 {
                println!(
                    "{epoch:?}: {} by {} tiles match the serial result",
                    tiling.rows, tiling.columns
                );
            }
        }
        Ok(())
    })
}

/// How many tiles there are, and which is this rank's.
struct Tiling {
    rows: usize,
    columns: usize,
    row: usize,
    column: usize,
}

/// An edge of this tile, and the neighbour's halo that it fills.
struct Edge {
    own: Layout,
    neighbour: usize,
    halo: Layout,
}

impl Tiling {
    fn new(world: &Comm) -> Self {
        let size = world.size();
        let rows = (1..=size.isqrt()).rfind(|rows| size.is_multiple_of(*rows)).unwrap_or(1);
        let columns = size / rows;
        Self { rows, columns, row: world.rank() / columns, column: world.rank() % columns }
    }

    fn parallel(&self, world: &Comm, epoch: Style) -> Result<Vec<f64>> {
        let mut tile = vec![0.0; PITCH * PITCH];
        self.cells().for_each(|(own, whole)| tile[own] = initial(whole));
        let window = Window::create(world, tile)?;
        let edges = self.edges()?;
        let neighbours: BTreeSet<_> = edges.iter().map(|edge| edge.neighbour).collect();
        let neighbours = world.group().include(neighbours)?;
        let send = |access: &Epoch<'_, f64>| {
            edges.iter().try_for_each(|edge| {
                access.put(edge.own.of(Own(0..window.len())), edge.neighbour, edge.halo.at(0))
            })
        };
        for _ in 0..STEPS {
            match epoch {
                Style::Fence => {
                    let fence = window.fence()?;
                    send(&fence)?;
                    fence.close()?;
                }
                Style::PostStart => {
                    let exposure = window.post(&neighbours)?;
                    let started = window.start(&neighbours)?;
                    send(&started)?;
                    started.complete()?;
                    exposure.wait()?;
                }
                Style::Lock => {
                    // A lock says nothing of what the target is doing, so barriers must.
                    world.barrier()?;
                    let lock = window.lock_all()?;
                    send(&lock)?;
                    lock.unlock()?;
                    world.barrier()?;
                }
            }
            window.with_local_mut(.., |tile| {
                let old = tile.to_vec();
                for (at, _) in self.cells() {
                    tile[at] = smooth([at - PITCH, at + PITCH, at - 1, at + 1].map(|at| old[at]));
                }
            })?;
        }
        window.into_vec()
    }

    fn edges(&self) -> Result<[Edge; 4]> {
        let row = |at: usize| Layout::sub_array(&[PITCH, PITCH], &[at..at + 1, 1..TILE + 1]);
        let column = |at: usize| Layout::sub_array(&[PITCH, PITCH], &[1..TILE + 1, at..at + 1]);
        let neighbour = |down, right| {
            (self.row + down) % self.rows * self.columns + (self.column + right) % self.columns
        };
        Ok([
            Edge { own: row(1)?, neighbour: neighbour(self.rows - 1, 0), halo: row(TILE + 1)? },
            Edge { own: row(TILE)?, neighbour: neighbour(1, 0), halo: row(0)? },
            Edge {
                own: column(1)?,
                neighbour: neighbour(0, self.columns - 1),
                halo: column(TILE + 1)?,
            },
            Edge { own: column(TILE)?, neighbour: neighbour(0, 1), halo: column(0)? },
        ])
    }

    /// Each of this rank's cells: its index in the tile, and in the whole torus.
    fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..TILE * TILE).map(|cell| {
            let (y, x) = (cell / TILE, cell % TILE);
            let whole = (self.row * TILE + y) * self.columns * TILE + self.column * TILE + x;
            ((y + 1) * PITCH + x + 1, whole)
        })
    }

    fn serial(&self) -> Vec<f64> {
        let (height, width) = (self.rows * TILE, self.columns * TILE);
        let step = |old: Vec<f64>, _| {
            let cell = |y: usize, x: usize| old[y % height * width + x % width];
            let around = |y, x| {
                [cell(y + height - 1, x), cell(y + 1, x), cell(y, x + width - 1), cell(y, x + 1)]
            };
            (0..old.len()).map(|at| smooth(around(at / width, at % width))).collect()
        };
        (0..STEPS).fold((0..height * width).map(initial).collect(), step)
    }
}

fn initial(cell: usize) -> f64 {
    (cell * cell % 101) as f64
}

fn smooth(neighbours: [f64; 4]) -> f64 {
    neighbours.iter().sum::<f64>() / 4.0
}
