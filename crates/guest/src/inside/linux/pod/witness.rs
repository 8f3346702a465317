//! The two ends of the test of a NetworkPolicy: a pod that listens, and one that tries to reach it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::roles::WITNESS_PORT;

/// Long enough for a lost first packet to be sent again.
const SILENCE: Duration = Duration::from_millis(1500);
const SETTLING: Duration = Duration::from_secs(10);

pub fn serve() -> io::Result<()> {
    // The first takes IPv4 as well, where the kernel has IPv6.
    let everywhere: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, WITNESS_PORT).into(),
        (Ipv4Addr::UNSPECIFIED, WITNESS_PORT).into(),
    ];
    let listener = TcpListener::bind(&everywhere[..])?;
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let mut byte = [0];
    while io::stdin().read(&mut byte)? > 0 {
        super::heard_from_host();
        io::stdout().write_all(&byte)?;
        io::stdout().flush()?;
    }
    Ok(())
}

pub fn reach(witness: SocketAddr, hoped: bool) -> io::Result<()> {
    let began = Instant::now();
    loop {
        let reached = TcpStream::connect_timeout(&witness, SILENCE).is_ok();
        if reached == hoped || began.elapsed() > SETTLING {
            return writeln!(io::stdout(), "{reached}");
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}
