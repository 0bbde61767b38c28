//! One replica, and the harm that is done to it.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::harness::*;

pub const RENEW_DEADLINE: Duration = Duration::from_secs(2);
const TIMINGS: &str =
    "--lease-duration 3s --renew-deadline 2s --retry-period 500ms --watch-timeout 6s --balance-delay 3s";
const WATCHED: [&str; 6] = ["ingresses", "configmaps", "services", "scripts", "widgets", "persistentvolumeclaims"];

pub struct Replica {
    host: Host,
    proxy: Proxy,
    /// Earlier processes that were sent SIGTERM.
    stopping: Vec<Host>,
    /// The faults in force, each with the step at which it ends.
    rules: Vec<(u64, Rule)>,
    /// A signal that was sent, and the step at which the process is thawed or replaced.
    outage: Option<(u64, Signal)>,
}

async fn launch(world: &World, proxy: &Proxy) -> Host {
    world.launch().through(proxy).with(TIMINGS).started().await
}

impl Replica {
    pub async fn start(world: &World) -> Self {
        let proxy = world.proxy().await;
        let host = launch(world, &proxy).await;
        eventually!(host.ask("/readyz").await.0 == 200);
        Self { host, proxy, stopping: Vec::new(), rules: Vec::new(), outage: None }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub async fn suffer(&mut self, world: &World, step: u64, random: &mut Rng) {
        self.rules.retain(|(end, _)| step < *end);
        if self.outage.is_some_and(|(end, _)| step >= end) {
            self.revive(world).await;
        }
        let (end, kind) = (step + random.u64(5..50), WATCHED[random.usize(..WATCHED.len())]);
        let status = Fault::Status([409, 410, 429, 500, 503][random.usize(..5)]);
        let delay = Fault::Delay(Duration::from_millis(random.u64(..1000)));
        let fault = [delay, Fault::Drop, Fault::Hold, Fault::LoseReply, Fault::HoldReply, status][random.usize(..6)];
        let mut impose = |requests, fault| self.rules.push((end, self.proxy.rule(requests, fault)));
        match random.u16(..500) {
            0 => self.signal(Signal::KILL, step + 5),
            1 => self.signal(Signal::TERM, step + 10),
            2 | 3 => self.signal(Signal::STOP, end),
            4 | 5 => impose(Requests::All(""), fault),
            6..10 => impose(Requests::Writes("leases"), Fault::Hang),
            10..13 => impose(Requests::All("leases"), fault),
            13..19 => impose(Requests::Work, fault),
            19..22 => impose(Requests::Reads(kind), fault),
            22..27 => impose(Requests::Watches(kind), Fault::PauseEvents),
            27..30 => self.proxy.cut(kind),
            30..33 => self.proxy.expire(kind),
            33 => self.proxy.silence(kind),
            _ => {}
        }
    }

    pub async fn heal(&mut self, world: &World) {
        self.rules.clear();
        self.revive(world).await;
        for mut host in self.stopping.drain(..) {
            host.stop().await;
        }
        self.check_alive().await;
    }

    pub fn pause_events(&self) -> [Rule; WATCHED.len()] {
        WATCHED.map(|kind| self.proxy.pause_events(kind))
    }

    pub fn expire_watches(&self) {
        for kind in WATCHED {
            self.proxy.expire(kind);
        }
    }

    fn signal(&mut self, signal: Signal, end: u64) {
        if self.outage.is_none() {
            self.host.process.check_running().unwrap();
            self.host.signal(signal);
            self.outage = Some((end, signal));
        }
    }

    async fn revive(&mut self, world: &World) {
        match self.outage.take() {
            Some((_, Signal::STOP)) => self.host.signal(Signal::CONT),
            Some((_, signal)) => {
                assert_eq!(self.host.said("panicked"), [""; 0]);
                let old = std::mem::replace(&mut self.host, launch(world, &self.proxy).await);
                self.stopping.extend((signal == Signal::TERM).then_some(old));
            }
            None => {}
        }
    }

    async fn check_alive(&mut self) {
        self.host.process.check_running().unwrap();
        assert_eq!((self.host.ask("/healthz").await.0, self.host.said("panicked")), (200, vec![]));
    }
}
