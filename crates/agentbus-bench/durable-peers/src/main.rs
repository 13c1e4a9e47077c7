//! The two HTTP servers and the load generator that `compare_durable.py` runs. Both servers answer
//! `POST /Tally/KEY/add`, whose body is the number to add, with the new total.

mod load;
mod on_agentbus;
mod on_restate;

use std::net::Ipv4Addr;
use std::time::Duration;

use agentbus::BoxError;
use tokio::net::{TcpListener, TcpSocket};

const USAGE: &str =
    "usage: durable-peers agentbus PORT FILE | restate PORT | load PORT WARM_UP_SECONDS SECONDS";

fn listen(port: &str) -> Result<TcpListener, BoxError> {
    let socket = TcpSocket::new_v4()?;
    // Accepted connections inherit this, and neither server sets it.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port.parse()?).into())?;
    Ok(socket.listen(1024)?)
}

fn seconds(text: &str) -> Result<Duration, BoxError> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["agentbus", port, file] => on_agentbus::serve(listen(port)?, file).await?,
        ["restate", port] => on_restate::serve(listen(port)?).await,
        ["load", port, warm_up, round] => {
            println!("{}", load::rate(port.parse()?, seconds(warm_up)?, seconds(round)?).await?);
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
