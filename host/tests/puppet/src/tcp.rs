//! The step that uses `std::net`, as an ordinary blocking client would.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpStream};

use serde_json::{Value, json};

use crate::calls::text;
use crate::outside::{brief, millis};

/// Connects to `address`, sends `text` times `count`, ends its sending, and returns all that comes back. With `ms` it does
/// not end its sending, and waits that long. With `hold` it opens that many connections, and leaves them open. With
/// `pulse` its sends are 50 ms apart.
pub fn run(step: &Value) -> Value {
    let connect = || TcpStream::connect(text(&step["address"]));
    if let Some(count) = step["hold"].as_u64() {
        return json!((0..count).filter_map(|_| connect().ok()).collect::<Vec<_>>().leak().len());
    }
    let exchange = || {
        let (mut stream, mut reply) = (connect()?, Vec::new());
        stream.set_nodelay(true)?;
        for _ in 0..step["count"].as_u64().unwrap_or(1) {
            stream.write_all(text(&step["text"]).as_bytes())?;
            if step["pulse"] == true {
                std::thread::sleep(millis(&json!(50)));
            }
        }
        match step.get("ms") {
            Some(timeout) => stream.set_read_timeout(Some(millis(timeout)))?,
            None => stream.shutdown(Shutdown::Write)?,
        }
        stream.read_to_end(&mut reply).map(|_| brief(&reply))
    };
    exchange().unwrap_or_else(|error| json!({"failed": format!("{:?}", error.kind())}))
}
