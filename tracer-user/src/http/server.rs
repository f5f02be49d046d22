//! The HTTP side: connections and their limits, and which request gets which page.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::address::{is_local_name, is_loopback};
use super::pages::{CONNECTION_TIME, Message, Page};

/// One more closes the oldest, so clients that say nothing cannot lock a scraper out.
pub const MAX_CONNECTIONS: usize = 64;
pub const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIME: Duration = Duration::from_secs(5);
/// Keeps a flood of connections, or a lack of descriptors, from taking a core.
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(2);

const TEXT: &str = "text/plain; charset=utf-8";
const INDEX: &str = r#"<!doctype html>
<html lang="en">
<title>alloctop</title>
<h1>alloctop</h1>
<ul>
<li><a href="metrics">/metrics</a>: figures for Prometheus
<li><a href="debug/pprof/heap">/debug/pprof/heap</a>: live bytes by stack, for <code>go tool pprof</code>
<li><a href="debug/pprof/allocs">/debug/pprof/allocs</a>: allocated bytes by stack
<li><a href="report.json">/report.json</a>: the JSON report so far, with the findings
</ul>
"#;

type Response = hyper::Response<Full<Bytes>>;

struct Site {
    pages: Sender<Message>,
    /// Bounds the questions that wait for the `pages` thread, those whose connection is gone included.
    questions: Arc<Semaphore>,
    is_on_loopback: bool,
}

/// Returns the work of a thread, which serves until the sender of `stopped` is dropped.
pub fn prepare(
    listener: std::net::TcpListener,
    pages: Sender<Message>,
    stopped: oneshot::Receiver<()>,
) -> io::Result<impl FnOnce() + Send> {
    let is_on_loopback = is_loopback(listener.local_addr()?.ip());
    let site = Arc::new(Site { pages, questions: Semaphore::new(MAX_CONNECTIONS).into(), is_on_loopback });
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    runtime.spawn(accept(listener, site));
    Ok(move || drop(runtime.block_on(stopped)))
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            open.retain(|connection| !connection.is_finished());
            open.push_back(tokio::spawn(converse(stream, site.clone())));
            open.drain(..open.len().saturating_sub(MAX_CONNECTIONS)).for_each(|oldest| oldest.abort());
        }
        sleep(BETWEEN_CONNECTIONS).await;
    }
}

/// One request and its answer. A request's body is never read.
async fn converse(stream: TcpStream, site: Arc<Site>) {
    let service = service_fn(|request| {
        let site = site.clone();
        async move { Ok::<_, Infallible>(site.answer(request).await) }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
    let _ = timeout(CONNECTION_TIME, http.serve_connection(TokioIo::new(stream), service)).await;
}

impl Site {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let uri = request.uri();
        let hosts = request.headers().get_all(header::HOST).iter().map(HeaderValue::as_bytes);
        let is_local = hosts.chain(uri.authority().map(|it| it.as_str().as_bytes())).all(is_local_name);
        if self.is_on_loopback && !is_local {
            return refusal(StatusCode::FORBIDDEN, "alloctop listens on loopback: call it localhost or 127.0.0.1");
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "alloctop is read-only: use GET");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let asks_for_change = uri.query().is_some_and(|query| query.split('&').any(|it| it.starts_with("seconds=")));
        let (page, content_type) = match uri.path() {
            "/" => return success(INDEX.into(), "text/html; charset=utf-8"),
            "/metrics" => (Page::Metrics, "text/plain; version=0.0.4; charset=utf-8"),
            "/report.json" | "/report" | "/json" => (Page::Report, "application/json"),
            // The client would take totals for the change over that time.
            "/debug/pprof/heap" | "/debug/pprof/allocs" if asks_for_change => {
                let advice = "profiles are totals: leave out `seconds`, and compare two with pprof's -diff_base";
                return refusal(StatusCode::BAD_REQUEST, advice);
            }
            "/debug/pprof/heap" => (Page::Heap, "application/octet-stream"),
            "/debug/pprof/allocs" => (Page::Allocs, "application/octet-stream"),
            _ => return refusal(StatusCode::NOT_FOUND, "there is no such page; / lists them"),
        };
        match self.ask(page).await {
            Some(Ok(body)) => success(body, content_type),
            Some(Err(reason)) => refusal(StatusCode::INTERNAL_SERVER_ERROR, &reason),
            None => refusal(StatusCode::SERVICE_UNAVAILABLE, "alloctop has stopped making pages"),
        }
    }

    async fn ask(&self, page: Page) -> Option<Result<Bytes, String>> {
        let turn = self.questions.clone().acquire_owned().await.ok()?;
        let (reply, answer) = oneshot::channel();
        self.pages.send(Message::Question(page, reply, turn)).ok()?;
        answer.await.ok()
    }
}

fn success(body: Bytes, content_type: &'static str) -> Response {
    let mut response = Response::new(body.into());
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(status: StatusCode, reason: &str) -> Response {
    let mut response = success(format!("{reason}\n").into(), TEXT);
    *response.status_mut() = status;
    // `go tool pprof` shows the reason only with this.
    response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
    response
}
