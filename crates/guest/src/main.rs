//! The guest: the program that reeval starts inside every sandbox. It speaks
//! `reeval_guest::protocol` on its standard input and output, and takes arguments only in a pod.

#[cfg(unix)]
mod inside;

use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    let outcome = match &std::env::args().collect::<Vec<_>>()[..] {
        [_, place, role] if place == reeval_guest::roles::IN_POD => inside::pod::play(role),
        _ => inside::run(),
    };
    #[cfg(all(unix, not(target_os = "linux")))]
    let outcome = inside::run();
    #[cfg(not(unix))]
    let outcome: Result<(), &str> = Err("the guest runs on Linux and macOS only");
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("reeval guest: {error}");
            ExitCode::FAILURE
        }
    }
}
