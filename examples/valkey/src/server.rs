//! The few commands that the controller sends to a server, over a plain `TcpStream`.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

pub const PORT: u16 = 6379;
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPLY: u64 = 64 << 10;

pub struct Server(BufReader<TcpStream>);

/// What `INFO` says.
#[derive(Clone, Debug, Default)]
pub struct Replication {
    /// The address that it follows. None for a primary.
    pub primary: Option<String>,
    pub is_linked: bool,
    /// For how long it has had no link. None if it has one, or has had none since it started.
    pub seconds_cut_off: Option<u64>,
    pub offset: u64,
    pub has_keys: bool,
}

impl Replication {
    /// Whether it has had a link since it started, and so has a primary's data.
    pub fn was_linked(&self) -> bool {
        self.is_linked || self.seconds_cut_off.is_some()
    }
}

impl Server {
    pub fn connect(address: IpAddr, password: &str) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&(address, PORT).into(), TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut server = Self(BufReader::new(stream));
        server.call(&["AUTH", "default", password])?;
        Ok(server)
    }

    pub fn replication(&mut self) -> io::Result<Replication> {
        let info = self.call(&["INFO"])?;
        let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        if field("loading") == Some("1") {
            return Err(io::Error::other("it is loading its data"));
        }
        Ok(Replication {
            primary: field("master_host").map(Into::into),
            is_linked: field("master_link_status") == Some("up"),
            seconds_cut_off: field("master_link_down_since_seconds").and_then(|seconds| seconds.parse().ok()),
            offset: field("master_repl_offset").and_then(|offset| offset.parse().ok()).unwrap_or(0),
            has_keys: info.contains(":keys="),
        })
    }

    pub fn promote(&mut self) -> io::Result<()> {
        self.call(&["REPLICAOF", "NO", "ONE"]).map(drop)
    }

    pub fn follow(&mut self, primary: IpAddr, password: &str) -> io::Result<()> {
        self.call(&["CONFIG", "SET", "masterauth", password])?;
        self.call(&["REPLICAOF", &primary.to_string(), &PORT.to_string()]).map(drop)
    }

    /// For a command whose reply is one string.
    fn call(&mut self, words: &[&str]) -> io::Result<String> {
        let parts: Vec<String> = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        self.0.get_mut().write_all(format!("*{}\r\n{}", words.len(), parts.concat()).as_bytes())?;
        let (mut reply, mut line) = (self.0.by_ref().take(MAX_REPLY), String::new());
        reply.read_line(&mut line)?;
        match line.trim_end().split_at_checked(1) {
            Some(("+", text)) => Ok(text.into()),
            Some(("$", length)) => io::read_to_string(reply.take(length.parse::<u64>().map_err(io::Error::other)? + 2)),
            _ => Err(io::Error::other(format!("{} failed: {}", words[0], line.trim_end()))),
        }
    }
}
