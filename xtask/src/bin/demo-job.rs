//! A job worth tracing: three forked workers decode batches for a minute, and one of them keeps a copy of each.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

const WORKERS: usize = 3;
const LEAKING_WORKER: usize = 1;
const RUN_TIME: Duration = Duration::from_secs(60);
const STEP_TIME: Duration = Duration::from_millis(20);
const SAMPLES_IN_A_BATCH: usize = 64;
const SAMPLE_BYTES: usize = 1024;

fn main() -> io::Result<()> {
    println!("demo-job: {WORKERS} workers run for {} seconds", RUN_TIME.as_secs());
    for worker in 0..WORKERS {
        // SAFETY: there is one thread, so the child may do all that its parent could.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => return work(worker),
            _ => {}
        }
    }
    // SAFETY: a null pointer asks for no status.
    while unsafe { libc::wait(std::ptr::null_mut()) } > 0 {}
    Ok(())
}

fn work(worker: usize) -> io::Result<()> {
    let (start, parent) = (Instant::now(), std::os::unix::process::parent_id());
    let mut history = Vec::new();
    while start.elapsed() < RUN_TIME && std::os::unix::process::parent_id() == parent {
        let batch = decode_batch();
        if worker == LEAKING_WORKER {
            remember_for_debugging(&mut history, &batch);
        }
        black_box((&batch, &history));
        std::thread::sleep(STEP_TIME);
    }
    io::Write::write_fmt(&mut io::stdout(), format_args!("worker {worker} kept {} batches\n", history.len()))
}

#[inline(never)]
fn decode_batch() -> Vec<Vec<u8>> {
    (0..SAMPLES_IN_A_BATCH).map(|_| vec![1; SAMPLE_BYTES]).collect()
}

#[inline(never)]
fn remember_for_debugging(history: &mut Vec<Vec<u8>>, batch: &[Vec<u8>]) {
    history.push(batch.concat());
}
