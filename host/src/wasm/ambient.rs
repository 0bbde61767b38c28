//! A guest's clocks and random numbers. They pass through its imports, which may record or replace them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use oarlock_core::debug::recording::{Clock, Random};
use rand::{Rng as _, TryRng};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};

use super::Imports;

pub struct Ambient {
    imports: Arc<dyn Imports>,
    /// The monotonic clock counts from this.
    began: Instant,
    seed: u128,
}

impl Ambient {
    /// Draws the seed at once, because a recording has it first.
    pub fn new(imports: &Arc<dyn Imports>, began: Instant) -> Self {
        let seed = u128::from_le_bytes(Source(imports.clone(), Random::Insecure).bytes());
        Self { imports: imports.clone(), began, seed }
    }

    pub fn connect(&self, wasi: &mut WasiCtxBuilder) {
        let Self { imports, began, seed } = self;
        wasi.wall_clock(Clocks(imports.clone(), *began))
            .monotonic_clock(Clocks(imports.clone(), *began))
            .secure_random(Source(imports.clone(), Random::Secure))
            .insecure_random(Source(imports.clone(), Random::Insecure))
            .insecure_random_seed(*seed);
    }
}

/// With the moment at which the instance began.
struct Clocks(Arc<dyn Imports>, Instant);

impl Clocks {
    fn read(&self, clock: Clock, real: Duration) -> u64 {
        self.0.clock(clock, real.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl HostWallClock for Clocks {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.read(Clock::Wall, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }
}

impl HostMonotonicClock for Clocks {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.read(Clock::Monotonic, self.1.elapsed())
    }
}

struct Source(Arc<dyn Imports>, Random);

impl Source {
    fn fill(&self, bytes: &mut [u8]) {
        rand::rng().fill_bytes(bytes);
        self.0.random(self.1, bytes);
    }

    fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }
}

impl TryRng for Source {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(self.bytes()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(self.bytes()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.fill(bytes);
        Ok(())
    }
}
