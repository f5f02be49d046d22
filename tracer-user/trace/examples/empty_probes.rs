//! Sets probes that do nothing on the processes named, until it is killed. The benchmarks use it as their floor.

fn main() -> anyhow::Result<()> {
    let pids = std::env::args().skip(1).map(|pid| pid.parse()).collect::<Result<Vec<u32>, _>>()?;
    alloctop_trace::baseline::with_empty_probes(&pids, || {
        println!("tracing");
        loop {
            std::thread::park();
        }
    })
}
