//! What the benchmark programs share.

use agentbus::{BoxError, Runtime, RuntimeBuilder};

/// One thread is tokio's current-thread runtime with a single-threaded agentbus, and more is the
/// multi-threaded kind of each.
pub fn runtimes(threads: usize, builder: RuntimeBuilder) -> (tokio::runtime::Builder, Runtime) {
    let (mut host, runtime) = match threads {
        1 => (tokio::runtime::Builder::new_current_thread(), builder.single_threaded()),
        _ => {
            (tokio::runtime::Builder::new_multi_thread(), builder.workers(threads).multi_threaded())
        }
    };
    host.worker_threads(threads).enable_all();
    (host, runtime)
}

/// Runs `driver` as a spawned task, on the [`runtimes`] for this number of threads.
pub fn drive<T, F>(
    threads: usize,
    builder: RuntimeBuilder,
    driver: impl FnOnce(Runtime) -> F,
) -> Result<T, BoxError>
where
    T: Send + 'static,
    F: Future<Output = Result<T, BoxError>> + Send + 'static,
{
    let (mut host, runtime) = runtimes(threads, builder);
    let host = host.build()?;
    host.block_on(host.spawn(driver(runtime)))?
}

/// About 20 microseconds of dependent integer steps.
#[inline(never)]
pub fn burn(mut x: u64) -> u64 {
    for _ in 0..10_000 {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    x >> 40
}

/// The middle one, of an odd number.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The process's resident memory, on Linux.
pub fn resident_bytes() -> Result<u64, BoxError> {
    memory("VmRSS:")
}

/// The most that the process's resident memory has been, on Linux.
pub fn peak_resident_bytes() -> Result<u64, BoxError> {
    memory("VmHWM:")
}

fn memory(field: &str) -> Result<u64, BoxError> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or("no such field")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? * 1024)
}
