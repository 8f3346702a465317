use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// Each program but the wrappers, as its words with `·` between.
fn read(line: &str) -> Vec<String> {
    let programs = programs_in(line).into_iter().filter(|it| !it.is_wrapper);
    programs.map(|it| [vec![it.program], it.args].concat().join("·")).collect()
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn escaped(text: &str, special: &str) -> String {
    text.chars()
        .flat_map(|it| special.contains(it).then_some('\\').into_iter().chain([it]))
        .collect()
}

#[cfg(unix)]
fn run(shell: &str, script: &str) -> std::process::Output {
    let mut command = std::process::Command::new(shell);
    command.args(["-c", script]).stdin(std::process::Stdio::null()).output().unwrap()
}

#[test]
fn programs_are_found_behind_operators_assignments_and_wrappers() {
    #[rustfmt::skip]
    let table: &[(&str, &[&str])] = &[
        (r#"cd app && npm test || echo "a && b"; ls &"#, &["cd·app", "npm·test", "echo·a && b", "ls"]),
        ("CI=1 sudo -u me env -u A B=2 timeout -k 1 5s ./bin/tsc -p .", &["tsc·-p·."]),
        ("npx -y prettier@3.1 -w a; pnpm dlx @acme/cli@2 go", &["prettier·-w·a", "@acme/cli·go"]),
        ("npm test 2>&1 >out.log <in | tee -a x", &["npm·test", "tee·-a·x"]),
        (r#"/bin/bash -lc 'git add . && git commit -m "x y"'"#, &["git·add·.", "git·commit·-m·x y"]),
        (r#"echo "$(git log)" `date`"#, &["git·log", "date", "echo·$(git log)·`date`"]),
        ("(cd a; make) && diff <(ls) b", &["cd·a", "make", "ls", "diff·b"]),
        ("cat > a <<'END'\nrm -rf / $(rm a)\nEND\nls # rm", &["cat", "ls"]),
        ("if ! test -f a; then touch a; fi; for x in a b; do rm $x; done", &["test·-f·a", "touch·a", "rm·$x"]),
        ("git \\\n  status\r\necho $((1 + 2))", &["git·status", "echo·$((1 + 2))"]),
        ("command -v git; env; A=1", &["command·-v·git", "env"]),
        ("case $x in a) ls;; b|c) pwd;; esac | wc", &["ls", "pwd", "wc"]),
        ("bash -e <<'END'\nrm a\nEND\nsh <<< ls; sh run.sh <<END\nyes\nEND", &["rm·a", "ls", "sh·run.sh"]),
        ("eval 'rm a'; su me -c 'rm b'; sh -c -- 'rm c'", &["rm·a", "rm·b", "rm·c"]),
        (r"find . -exec rm {} + -ok ls \;", &["find·.·-exec·rm·{}·+·-ok·ls·;", "rm·{}", "ls"]),
        ("function clean { rm a; }; doas -u me setsid rm b", &["rm·a", "rm·b"]),
        ("uv run --with x pytest -q; uv sync", &["pytest·-q", "uv·sync"]),
        ("bash -euo pipefail <<-E\n\trm a\n\tE\nls", &["rm·a", "ls"]),
        ("a=$(cat <<E\nit's\nE); rm a", &["cat", "rm·a"]),
        ("for x do rm a; done; bash -c $'ls\\nrm b'", &["rm·a", "ls", "rm·b"]),
        ("cat <<'E' | tee log | sudo bash\nrm a\nE", &["cat", "tee·log", "rm·a"]),
        ("echo 'rm a' |\n sh; echo rm b || sh", &["echo·rm a", "rm·a", "echo·rm·b", "sh"]),
        (r"printf '%s\n' ls 'rm a' | bash -s x", &[r"printf·%s\n·ls·rm a", "ls", "rm·a"]),
        ("bash -o errexit +x <<E\nrm a\nE", &["rm·a"]),
        ("xargs -rn 1 rm; xargs -n1 ls; xargs --max-args 1 pwd", &["rm", "ls", "pwd"]),
        ("sudo -Eu bob rm a; sudo -ubob ls", &["rm·a", "ls"]),
        ("trap 'rm a' EXIT; trap - INT; watch -n 1 'ls | wc'", &["rm·a", "trap·-·INT", "ls", "wc"]),
        ("npx -c 'rm a'; env -S 'rm b' c", &["rm·a", "rm·b·c"]),
        ("uv --directory api run --env-file .env pytest; npx --prefix web tsc", &["pytest", "tsc"]),
        ("pnpm --filter web exec vitest run; pnpm -r build", &["vitest·run", "pnpm·-r·build"]),
        ("tools=(curl # it's\n $(ls)); pwd", &["ls", "pwd"]),
        ("[[ $x =~ ^(rm|git)$ ]] && ls", &["[[·$x·=~·^·rm·git·$·]]", "ls"]),
        ("bash a.sh -c b; bash a.sh -s <<< yes; bash -n <<< ls", &["bash·a.sh·-c·b", "bash·a.sh·-s", "bash·-n"]),
        ("rm a; if (ls | \"", &["rm·a", "ls"]),
    ];
    for (line, expected) in table {
        assert_eq!(read(line), *expected, "{line}");
    }
}

#[test]
fn no_depth_hides_a_program_or_takes_long() {
    for opening in ["$(", "\"$(", "(", "<(", "env ", "eval ", "find -exec ", "sh <<E\n", "eval $("]
    {
        for depth in [10, 31, 32, 33, 5_000] {
            let line = format!("{}r'm' x", opening.repeat(depth));
            assert!(read(&line).contains(&"rm·x".into()), "{depth} of {opening}");
        }
    }
}

type Wrap = fn(&str) -> String;

const WRAPS: [(&str, Wrap); 7] = [
    ("sudo", |line| format!("sudo -u me {line}")),
    ("env", |line| format!("/usr/bin/env A=1 {line}")),
    ("timeout", |line| format!("timeout -k 1 5s {line}")),
    ("npm", |line| format!("npm exec -- {line}")),
    ("xargs", |line| format!("xargs -n 1 {line}")),
    ("bash", |line| format!("bash -lc {}", quoted(line))),
    ("eval", |line| format!("eval {}", quoted(line))),
];

/// Ways to have bash run the text that stands for `@`. A `%` stands for a word of its own.
const SETTINGS: [&str; 22] = [
    "(\n@\n)",
    "{ @\n} 2>&2 >&-",
    ": \"a $(\n@\n) b\"",
    ": ${x:- #$(\n@\n)}",
    ": $(( $(\n@\n) 0 ))",
    "cat <(\n@\n)",
    "if :; then @\nfi",
    "for x in a; do @\ndone",
    "case a in (b) ;; c|a) @\n;; esac",
    "case a\nin\na) @\nesac",
    "f%() {\n@\n}; f%",
    ": | : | :\n@",
    "x=(a ')' $(\n@\n))",
    "[[ a =~ (a|b) ]] && { @\n}",
    ": \\\n\n@",
    ": # it's\n@",
    ": $'\\''; @",
    ": ${x// #/}; @",
    "((x = 1 << 2))\n@",
    ": <<'E%'; :\n E%\nit's\nE%\n@",
    ": <<A% <<-B%\n\"\nA%\n\t(\n\tB%\n@",
    ": <<E%\nit's $(\n@\n)\nE%",
];

const QUOTINGS: [Wrap; 4] = [
    |text| format!("eval {}", quoted(text)),
    |text| format!("bash -c \"{}\"", escaped(text, "\"\\$`")),
    |text| format!("bash -c $'{}'", escaped(text, "\\'").replace('\n', "\\n")),
    |text| format!(": `{}\n`", escaped(text, "\\`$")),
];

fn nested() -> impl Strategy<Value = String> {
    let innermost = select(&["echo RAN >&2", "\\echo RAN >&2", "A=1 >&2 ec\\\nho 'R'AN"][..]);
    let layers = prop::collection::vec(0..SETTINGS.len() + QUOTINGS.len(), 1..5);
    (innermost, layers).prop_map(|(innermost, layers)| {
        layers.iter().enumerate().fold(innermost.into(), |inner: String, (level, &layer)| {
            match SETTINGS.get(layer) {
                Some(setting) => setting.replace('%', &level.to_string()).replace('@', &inner),
                None => QUOTINGS[layer - SETTINGS.len()](&inner),
            }
        })
    })
}

fn has_echo(line: &str) -> bool {
    programs_in(line).iter().any(|it| it.program == "echo")
}

proptest! {
    #[test]
    fn each_of_any_stack_of_wrappers_is_found(stack in prop::collection::vec(select(&WRAPS[..]), 1..6)) {
        let line = stack.iter().rfold("rm x".to_owned(), |inner, (_, wrap)| wrap(&inner));
        let found: Vec<String> = programs_in(&line).into_iter().map(|it| it.program).collect();
        let expected: Vec<&str> = stack.iter().map(|(name, _)| *name).chain(["rm"]).collect();
        prop_assert_eq!(found, expected);
        prop_assert_eq!(read(&line), ["rm·x"]);
    }

    #[cfg(unix)]
    #[test]
    fn words_are_unquoted_as_sh_unquotes_them(
        words in prop::collection::vec(
            prop::collection::vec(("[ab \t'\"\\\\;&|<>()#$`*é\n]{1,5}", 0..3), 1..4),
            1..4,
        ),
    ) {
        let part = |(text, quoting): &(String, i32)| match quoting {
            0 => quoted(text),
            1 => format!("\"{}\"", escaped(text, "\"\\$`")),
            _ => escaped(text, &text.replace('\n', "")).replace('\n', "'\n'"),
        };
        let words: Vec<String> = words.iter().map(|parts| parts.iter().map(part).collect()).collect();
        let line = format!(r"printf '%s\0' {}", words.join(" "));
        let printed = String::from_utf8(run("sh", &line).stdout).unwrap();
        let printed: Vec<&str> = printed.split_terminator('\0').collect();
        prop_assert_eq!(programs_in(&line)[0].args[1..].to_vec(), printed);
    }

    /// The bash of macOS is too old for some of the settings.
    #[cfg(target_os = "linux")]
    #[test]
    fn what_bash_runs_is_found(line in nested()) {
        let said = String::from_utf8(run("bash", &line).stderr).unwrap();
        prop_assume!(said.lines().any(|line| line == "RAN"));
        prop_assert!(has_echo(&line));
    }

    #[test]
    fn a_program_is_found_wherever_the_text_is_cut_after_it(line in nested()) {
        for end in line.rfind("AN").unwrap()..=line.len() {
            prop_assert!(has_echo(&line[..end]), "{}", &line[..end]);
        }
    }

    #[test]
    fn no_text_hides_the_program_before_it(
        text in "(a| |\n|\"|'|\\\\|\\$\\(|\\$\\{|\\(|\\)|`|<<|<|>|&|#|;;|é|sh -c |env |eval |case |function ){0,20}",
    ) {
        let line = format!("rm x; {text}");
        prop_assert_eq!(&read(&line)[0], "rm·x");
    }
}
