//! Guesses whether a command will keep the machine busy. A wrong guess only costs time: the host
//! takes an idle command's share back, and always keeps room for light ones.

const BUILDERS: [&str; 33] = [
    "bazel", "bun", "c++", "cargo", "cc", "clang", "cmake", "ctest", "dotnet", "eslint", "ffmpeg", "g++", "gcc", "go",
    "gradle", "gradlew", "javac", "jest", "make", "mvn", "mypy", "ninja", "npm", "npx", "pip", "pnpm", "pytest",
    "rustc", "tox", "tsc", "uv", "vitest", "yarn",
];

pub(crate) fn is_heavy(command: &str) -> bool {
    let words = command.split(|letter: char| letter.is_whitespace() || ";&|()".contains(letter));
    words.filter_map(|word| word.rsplit('/').next()).any(|name| BUILDERS.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::is_heavy;

    #[test]
    fn builders_are_heavy() {
        assert!(is_heavy("cd app&&./gradlew test") && is_heavy("python -m pytest"));
        assert!(!is_heavy("cat Makefile go.mod"));
    }
}
