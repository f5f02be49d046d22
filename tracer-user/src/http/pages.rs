//! Makes the pages from a snapshot of its own, and keeps each for long enough that asking again costs little.

use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use alloctop_core::analysis::Profile;
use alloctop_core::model::{Metric, Snapshot, Update};
use alloctop_core::report::{Report, ReportOptions};
use alloctop_trace::os::cpu_time;
use foldhash::HashMap;
use hyper::body::Bytes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::metrics::{Assessment, Metrics};
use crate::render::export::pprof;
use crate::render::json;

/// The longest that a client may take, and so that a page may be in use.
pub const CONNECTION_TIME: Duration = Duration::from_secs(30);
/// Making one thing again and again may take one part in this many of a core.
const PARTS_OF_A_CORE: u32 = 20;
const MAX_PAGE_BYTES: usize = 256 << 20;
/// Slow clients must not each hold a copy of their own of a page above this size.
const LARGE_PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Page {
    Metrics,
    Report,
    Heap,
    Allocs,
}

/// A page, or why it could not be made.
type Answer = Result<Bytes, String>;

pub enum Message {
    Update(Box<Update>),
    Question(Page, oneshot::Sender<Answer>, OwnedSemaphorePermit),
}

struct Kept<T> {
    made: T,
    until: Instant,
}

impl<T> Kept<T> {
    fn make(make: impl FnOnce() -> T) -> Self {
        let (made, took) = cpu_time::taken_by(make);
        Self { made, until: Instant::now() + took * PARTS_OF_A_CORE }
    }
}

pub struct Pages {
    options: ReportOptions,
    snapshot: Snapshot,
    metrics: Metrics,
    /// Apart from the metrics' page, so that a slow diagnosis does not age the other figures.
    assessment: Option<Kept<Assessment>>,
    kept: HashMap<Page, Kept<Answer>>,
}

impl Pages {
    pub fn new(options: ReportOptions, tracer: Option<u32>) -> Self {
        let (snapshot, assessment, kept) = Default::default();
        Self { options, snapshot, metrics: Metrics::new(tracer), assessment, kept }
    }

    pub fn run(mut self, inbox: &Receiver<Message>) {
        // Questions wait for the first update, since an empty snapshot would say that nothing runs.
        let (mut waiting, mut has_begun) = (Vec::new(), false);
        for message in inbox {
            match message {
                Message::Update(update) => {
                    self.take(&update);
                    has_begun = true;
                }
                Message::Question(page, reply, turn) => waiting.push((page, reply, turn)),
            }
            for (page, reply, _turn) in waiting.extract_if(.., |_| has_begun) {
                if !reply.is_closed() {
                    let _ = reply.send(self.answer(page));
                }
            }
        }
    }

    fn take(&mut self, update: &Update) {
        self.snapshot.apply(update);
        self.metrics.take(&self.snapshot, update);
        let now = Instant::now();
        self.assessment.take_if(|kept| kept.until <= now);
        self.kept.retain(|_, Kept { made, until }| {
            let is_being_sent = made.as_ref().is_ok_and(|body| body.len() > LARGE_PAGE_BYTES && !body.is_unique());
            now < *until + if is_being_sent { CONNECTION_TIME } else { Duration::ZERO }
        });
    }

    fn answer(&mut self, page: Page) -> Answer {
        let Self { options, snapshot, metrics, assessment, kept } = self;
        let profile = |metric| Profile { snapshot, metric, folding: options.folding, pids: &[] };
        let kept = kept.entry(page).or_insert_with(|| match page {
            Page::Metrics => {
                let assessment = assessment.get_or_insert_with(|| Kept::make(|| Assessment::of(snapshot)));
                Kept::make(|| Ok(metrics.render(snapshot, &assessment.made).into()))
            }
            Page::Report => written(|out| json::write_so_far(&Report::of(snapshot, options), out)),
            Page::Heap => written(|out| pprof::write_present(&profile(Metric::Live), out)),
            Page::Allocs => written(|out| pprof::write_present(&profile(Metric::Allocated), out)),
        });
        kept.made.clone()
    }
}

fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Kept<Answer> {
    Kept::make(|| {
        let mut body = Body(Vec::new());
        write(&mut body).map(|()| body.0.into()).map_err(|error| error.to_string())
    })
}

/// Refuses to grow without bound, on a machine that may be short of memory.
struct Body(Vec<u8>);

impl Write for Body {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_PAGE_BYTES {
            let remedy = "start alloctop with --group-by line, or record with -o and use `alloctop report`";
            return Err(io::Error::other(format!("this page is over {} MiB: {remedy}", MAX_PAGE_BYTES >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use alloctop_core::model::script::Script;

    use super::*;

    #[test]
    fn a_page_is_made_once_between_updates_and_a_large_one_not_again_while_it_is_sent() {
        let mut script = Script::new();
        script.process(1, None, &format!("job {}", "a".repeat(LARGE_PAGE_BYTES)));
        script.tick(1);
        script.tick(2);
        let mut pages = Pages::new(ReportOptions::default(), None);
        pages.take(&script.updates[0]);
        let sent = pages.answer(Page::Report).unwrap();
        assert_eq!(pages.answer(Page::Report).unwrap().as_ptr(), sent.as_ptr());

        pages.kept.get_mut(&Page::Report).unwrap().until = Instant::now();
        pages.take(&script.updates[1]);
        assert_eq!(pages.answer(Page::Report).unwrap().as_ptr(), sent.as_ptr());
        drop(sent);
        pages.take(&script.updates[1]);
        assert!(String::from_utf8_lossy(&pages.answer(Page::Report).unwrap()).contains(r#""duration_ns":2,"#));
    }

    #[test]
    fn a_page_past_the_limit_is_refused_with_a_remedy() {
        let answer = written(|out| out.write_all(&vec![0; MAX_PAGE_BYTES + 1])).made;
        assert!(answer.is_err_and(|reason| reason.contains("256 MiB") && reason.contains("alloctop report")));
    }
}
