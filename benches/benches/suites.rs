//! Our side of every case, under Criterion.

use std::time::Duration;

use criterion::Criterion;
use hal_benches::suites;

fn main() {
    suites::serve_if_rank();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    for (suite, cases) in suites::ALL {
        for case in *cases {
            let name = format!("{suite}/{}", case.name);
            match (case.set_up)() {
                Ok(mut contest) => {
                    criterion.bench_function(&name, |bencher| {
                        bencher.iter_custom(|count| (contest.ours)(count).expect("a right result"));
                    });
                }
                Err(error) => eprintln!("{name} skipped: {error}"),
            }
        }
    }
    criterion.final_summary();
}
