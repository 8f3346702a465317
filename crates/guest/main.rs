//! The guest's program. The root package builds it, so that it shares the addon's compiled
//! dependencies.

fn main() -> std::process::ExitCode {
    reeval_guest::main()
}
