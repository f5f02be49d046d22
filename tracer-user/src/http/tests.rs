//! The server on a scripted trace, over real connections.

use std::io::{Read, Write};
use std::net::TcpStream;

use alloctop_core::model::script::Script;
use alloctop_tests::{PATIENCE, eventually};

use super::server::{MAX_CONNECTIONS, MAX_HEAD_BYTES};
use super::*;

fn serve() -> Server {
    let server = Port::bind(parse("0").unwrap()).unwrap().serve(&ReportOptions::default(), None).unwrap();
    let mut script = Script::new();
    script.process(7, None, "job");
    script.tick(1);
    server.update(&script.updates[0]);
    server
}

fn send(server: &Server, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The server may hang up on a request before its end.
    let _ = stream.write_all(request.as_bytes());
    stream
}

/// All that comes until the server hangs up.
fn rest_of(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into()
}

fn ask(server: &Server, line: &str, host: &str) -> String {
    rest_of(send(server, &format!("{line} HTTP/1.1\r\nHost: {host}\r\n\r\n")))
}

#[test]
fn each_request_gets_its_page_or_a_reason() {
    let server = serve();
    for (line, status, text) in [
        ("GET /", 200, r#"href="report.json""#),
        ("GET /metrics?x=1", 200, r#"alloctop_pid{process="job",slot="0"} 7"#),
        ("GET /report.json", 200, r#""ending":"running""#),
        ("GET /report", 200, "application/json"),
        ("GET /json", 200, r#""pid":7"#),
        ("GET /debug/pprof/heap?gc=1", 200, "application/octet-stream"),
        ("GET /debug/pprof/allocs?gc=1&seconds=14", 400, "-diff_base"),
        ("GET /debug/pprof/profile", 404, "/ lists them"),
        ("GET /metrics/../report.json", 404, "no such page"),
        ("POST /metrics", 405, "allow: GET, HEAD"),
        ("DELETE /", 405, "read-only"),
        ("nonsense", 400, ""),
    ] {
        let answer = ask(&server, line, "localhost");
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(text), "{line}: {answer}");
    }
    let head = ask(&server, "HEAD /metrics", "localhost");
    assert!(head.starts_with("HTTP/1.1 200") && head.ends_with("\r\n\r\n"), "{head}");
}

#[test]
fn on_loopback_a_foreign_host_is_refused() {
    let server = serve();
    for (line, host) in [
        ("GET /json", "rebound.example"),
        ("GET /json", "localhost\r\nHost: rebound.example"),
        ("GET http://rebound.example/json", "localhost"),
    ] {
        let answer = ask(&server, line, host);
        assert!(answer.starts_with("HTTP/1.1 403") && !answer.contains("job"), "{answer}");
    }
    assert!(rest_of(send(&server, "GET /json HTTP/1.0\r\n\r\n")).contains("job"));
    assert_eq!(server.warning(), None);
}

#[test]
fn oversized_requests_are_refused_unread() {
    let server = serve();
    let padding = "a".repeat(4 * MAX_HEAD_BYTES);
    assert!(ask(&server, "GET /", &format!("localhost\r\nPadding: {padding}")).starts_with("HTTP/1.1 431"));
    assert!(ask(&server, "PUT /", "localhost\r\nContent-Length: 99999999999").starts_with("HTTP/1.1 405"));
}

#[test]
fn clients_that_never_finish_are_dropped_and_lock_nobody_out() {
    let server = serve();
    let slow: Vec<_> = (0..2 * MAX_CONNECTIONS).map(|_| send(&server, "GET /metrics HTTP/1.1\r\nHo")).collect();
    assert!(ask(&server, "GET /metrics", "localhost").contains("alloctop_pid"));
    slow.into_iter().for_each(|stream| assert!(!rest_of(stream).contains("alloctop")));
}

#[test]
fn the_port_is_ours_until_the_drop() {
    let server = serve();
    let address = server.address;
    let error = Port::bind(address).err().unwrap().to_string();
    assert!(error.contains(&format!("cannot listen on {address}")) && error.contains("another port"), "{error}");
    drop(server);
    eventually("the port to be free", || Port::bind(address).ok());
}
