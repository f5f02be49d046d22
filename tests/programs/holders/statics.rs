//! Keeps known amounts in statics and a thread-local, and loses one more.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::{LazyLock, Mutex};

static LIST: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
static TREE: Mutex<BTreeMap<u32, Vec<u8>>> = Mutex::new(BTreeMap::new());
/// Its table is pointed to in the middle.
static TABLE: LazyLock<Mutex<HashMap<u32, Vec<u8>>>> = LazyLock::new(Mutex::default);
thread_local!(static SCRATCH: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

fn main() {
    for key in 0..1000 {
        LIST.lock().unwrap().push(vec![1; 1000]);
        TREE.lock().unwrap().insert(key, vec![1; 2000]);
        TABLE.lock().unwrap().insert(key, vec![1; 3000]);
        SCRATCH.with_borrow_mut(|it| it.push(vec![1; 4000]));
        black_box(vec![1_u8; 5000].leak());
    }
    println!("ready");
    std::io::stdin().lines().for_each(drop);
}
