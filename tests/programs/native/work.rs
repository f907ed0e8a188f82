use std::hint::black_box;
use std::time::Instant;

pub trait Crunch {
    fn crunch(&self);
}

pub struct Timer<T>(T);

impl Crunch for Timer<u32> {
    #[inline(never)]
    fn crunch(&self) {
        let start = Instant::now();
        while start.elapsed().as_millis() < self.0.into() {
            for turn in 0..20000 {
                black_box(turn);
            }
        }
    }
}

#[no_mangle]
pub extern "C" fn rust_work(ms: u32) {
    black_box(&Timer(ms)).crunch();
    black_box(ms);
}
