//! Ranks on the page of one recording, and the page of many.

use super::{column, in_browser};
use crate::nodes::plan::{Node, Rank};
use crate::nodes::{one_each, record};
use crate::support::AWKWARD;

#[test]
fn the_page_of_many_nodes_leads_to_the_rank_that_differs() {
    let mut nodes = one_each(12, |rank| if rank == 11 { vec![(7, 1.0), (9, 3.0)] } else { vec![(7, 1.0)] });
    (nodes[5].host, nodes[5].room_mib) = (format!("<img src=x>{AWKWARD}"), 60);
    let (desk, files) = record(nodes);
    desk.output(&format!("report {files} --format html -o job.html"));
    in_browser(|browser| {
        browser.open(&desk.path("job.html"));
        assert!(browser.text("#verdict").starts_with("Leak at train.py:7 (step) in ranks 0-11 on 12 hosts"));
        assert!(browser.text("#differences").starts_with("Rank 11 on node11 has a finding that 11 other ranks lack"));
        assert_eq!(column(browser, "Ranks", "Host")[0], "node11");
        assert_eq!(column(browser, "Ranks", "Differs")[..2], ["has finding 2, grows faster", ""]);
        assert_eq!(column(browser, "Ranks", "Growth")[..2], ["~240 MiB/min", "~60.0 MiB/min"]);
        assert!(column(browser, "Hosts", "Host")[0].starts_with("<img src=x>=cmd"));
        assert_eq!(column(browser, "Hosts", "Full in")[0], "~1m");
        assert_eq!(browser.text("#flame .root"), "all: 600 MiB");
        assert_eq!(browser.eval("document.getElementById('timeline-part').checkVisibility()"), false);

        browser.click(".finding:nth-child(2) button", "Show in the flame graph");
        browser.click("[aria-label='Sites'] td", "train.py:9");
        assert!(browser.text("tr.opened").starts_with("Its stack, in pid 101 on node11"));
    });
}

#[test]
fn a_rank_of_one_recording_narrows_its_page() {
    let (desk, _) = record([Node::new(0, [Rank::new(8, &[]), Rank::new(9, &[(7, 4.0)])])]);
    desk.output("report 0 --format html -o node.html");
    in_browser(|browser| {
        browser.open(&desk.path("node.html"));
        assert_eq!(column(browser, "Ranks", "Rank"), ["9", "8"]);
        assert!(column(browser, "Processes", "Command")[1].ends_with("rank 8 python train.py"));
        browser.click("[aria-label='Ranks'] td", "has finding 1");
        assert_eq!(browser.text("#sites-scope"), "pid 102 (rank 9)");
    });
}
