//! The programs in the shell lines of a transcript.

use napi_derive::napi;

use agents::shell;

#[napi(object)]
pub struct Program {
    pub program: String,
    pub args: Vec<String>,
    /// It is there only to run the program that follows, as `sudo` or `sh -c` is.
    pub is_wrapper: bool,
}

/// Every program that a line runs, wrappers included.
#[napi]
pub fn programs_in(line: String) -> Vec<Program> {
    let convert = |it: shell::Program| Program {
        program: it.program,
        args: it.args,
        is_wrapper: it.is_wrapper,
    };
    shell::programs_in(&line).into_iter().map(convert).collect()
}

/// A word without its directory or `@version`.
#[napi]
pub fn program_name(word: String) -> String {
    shell::program_name(&word).into()
}
