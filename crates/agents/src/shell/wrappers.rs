//! What a program was given to run: another command, or shell text.

const SHELLS: [&str; 5] = ["sh", "bash", "zsh", "dash", "ksh"];
const NPM: &str = "-p -w -C --package --workspace --prefix --cache --registry";
const PNPM: &str = "-C -F --dir --filter --package --workspace-concurrency";
const YARN: &str = "-p --package --cwd";
const UV: &str = "-p -w --python --with --with-editable --with-requirements --from --project \
    --directory --package --group --only-group --no-group --extra --env-file --index --index-url \
    --config-file --cache-dir";

/// Programs and subcommands that run another, each with those of its options that take a value.
const WRAPPERS: [(&str, &str); 31] = [
    ("env", "-u -C --unset --chdir"),
    ("timeout", "-s -k --signal --kill-after"),
    ("sudo", "-u -g -h -p -C -D -R -T -U --user --group --chdir"),
    ("npx", NPM),
    ("pnpx", "--package"),
    ("bunx", "-p --package"),
    ("uvx", UV),
    ("nice", "-n --adjustment"),
    ("stdbuf", "-i -o -e"),
    ("xargs", "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"),
    ("time", "-f -o"),
    ("exec", "-a"),
    ("doas", "-u -C"),
    ("ionice", "-c -n"),
    ("watch", "-n --interval"),
    ("setsid", ""),
    ("busybox", ""),
    ("builtin", ""),
    ("nohup", ""),
    ("command", ""),
    ("npm exec", NPM),
    ("npm x", NPM),
    ("pnpm exec", PNPM),
    ("pnpm dlx", PNPM),
    ("yarn exec", YARN),
    ("yarn dlx", YARN),
    ("bun x", "-p --package --cwd"),
    ("uv run", UV),
    ("pipx run", "--spec --python"),
    ("poetry run", "-C -P --directory --project"),
    ("bundle exec", ""),
];

pub enum Given<'a> {
    Command(&'a [String]),
    Script(String),
}

/// `input` is the text that is known to reach its standard input.
pub fn given_to<'a>(program: &str, args: &'a [String], input: &str) -> Option<Given<'a>> {
    let script = match program {
        _ if SHELLS.contains(&program) => shell_script(args, input),
        "su" => match args.iter().position(|arg| has_flag(arg, 'c') || arg == "--command") {
            Some(at) => args.get(at + 1).cloned(),
            None => Some(input.into()),
        },
        "eval" => Some(args.join(" ")),
        "trap" => args.iter().find(|arg| *arg != "--").filter(|arg| !arg.starts_with('-')).cloned(),
        _ => return wrapped(program, args),
    };
    script.filter(|script| !script.is_empty()).map(Given::Script)
}

fn wrapped<'a>(program: &str, args: &'a [String]) -> Option<Given<'a>> {
    let (options, command) = WRAPPERS.iter().find_map(|(name, with_value)| {
        let (name, subcommand) = name.split_once(' ').unwrap_or((name, ""));
        let mut rest = after_options((name == program).then_some(args)?, with_value);
        if !subcommand.is_empty() {
            let (first, after) = rest.split_first()?;
            rest = after_options((first == subcommand).then_some(after)?, with_value);
        }
        Some(args.split_at(args.len() - rest.len()))
    })?;
    let ends_with = |names: &[&str]| options.last().is_some_and(|last| names.contains(&&**last));
    let command = command.get(usize::from(program == "timeout")..).filter(|it| !it.is_empty())?;
    let is_text = match program {
        // `command -v git` only looks git up.
        "command" if ends_with(&["-v", "-V"]) => return None,
        "watch" => !options.iter().any(|option| has_flag(option, 'x')),
        "env" => ends_with(&["-S", "--split-string"]),
        "npx" | "npm" | "pnpm" => ends_with(&["-c", "--call"]),
        _ => false,
    };
    Some(if is_text { Given::Script(command.join(" ")) } else { Given::Command(command) })
}

fn after_options<'a>(mut args: &'a [String], with_value: &str) -> &'a [String] {
    let is_listed = |option: &str| with_value.split(' ').any(|name| name == option);
    while let Some(option) = args.first().filter(|arg| arg.starts_with('-')) {
        // In `-Eu bob` the value follows, and in `-ubob` it is the rest of the word.
        let mut letters = option.chars().skip(1).skip_while(|it| !is_listed(&format!("-{it}")));
        let takes_next = match option.starts_with("--") {
            true => is_listed(option),
            false => letters.next().is_some() && letters.next().is_none(),
        };
        args = args.get(1 + usize::from(takes_next)..).unwrap_or_default();
    }
    args
}

fn shell_script(args: &[String], input: &str) -> Option<String> {
    let mut operands = after_options(args, "-o -O --rcfile --init-file");
    while let Some(unset) = operands.first().filter(|arg| arg.starts_with('+')) {
        let rest = operands.get(1 + usize::from(unset.ends_with(['o', 'O']))..)?;
        operands = after_options(rest, "-o -O");
    }
    let has = |flag| args[..args.len() - operands.len()].iter().any(|arg| has_flag(arg, flag));
    match operands.first() {
        // It only checks the syntax.
        _ if has('n') => None,
        first if has('c') => first.cloned(),
        Some(_) if !has('s') => None,
        _ => Some(input.into()),
    }
}

fn has_flag(arg: &str, flag: char) -> bool {
    let letters = arg.strip_prefix('-').unwrap_or_default();
    letters.contains(flag) && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
}
