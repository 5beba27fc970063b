use proptest::prelude::*;

use super::*;

/// Applies the first file of `patch` to `body`.
fn run(body: &str, patch: &str) -> Result<String> {
    let files = parse(&split(patch))?;
    Ok(String::from_utf8(hunk::apply(body.as_bytes(), &files[0].hunks)?)?)
}

#[track_caller]
fn check(body: &str, hunks: &str, expected: &str) {
    assert_eq!(run(body, &format!("--- a/f\n+++ b/f\n{hunks}")).unwrap(), expected);
}

#[track_caller]
fn refused(body: &str, patch: &str, cause: &str) {
    let error = run(body, patch).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn envelope(hunks: &str) -> String {
    format!("*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch\n")
}

#[test]
fn unified_diffs_as_models_write_them() {
    check("a\nb\nc\n", "@@ -90,7 +90,2 @@\n a\n-b\n+B\n c\n", "a\nB\nc\n");
    check("a\n\nb\n", "@@\n a\n\n-b\n+B\n\n```\n", "a\n\nB\n");
    check("x\ny\nx\n", "@@ -3 +3 @@\n-x\n+z\n", "x\ny\nz\n");
    check("a  \nb\n", "@@\n a\n-b\n+B\n", "a  \nB\n");
    check("a\nb\n", "@@ -1,0 +2 @@\n+new\n", "a\nnew\nb\n");
    check("-- a\nx\n", "@@ -1 +1 @@\n--- a\n+++ b\n@@ -2 +2 @@\n-x\n+y\n-- \n2.47\n", "++ b\ny\n");
    assert_eq!(run("a\n", "--- a/f\r\n+++ b/f\r\n@@ -1 +1 @@\r\n-a\r\n+b\r\n").unwrap(), "b\n");
}

#[test]
fn the_final_newline_changes_only_when_the_patch_says() {
    check("p\nq", "@@\n p\n-q\n+r\n", "p\nr");
    check("p", "@@ -1 +1 @@\n-p\n\\ No newline at end of file\n+p\n", "p\n");
    check("p\n", "@@ -1 +1 @@\n-p\n+p\n\\ No newline at end of file\n", "p");
}

#[test]
fn anchors_choose_between_equal_lines() {
    let body = "def a():\n    pass\ndef b():\n    pass\n";
    let expected = "def a():\n    pass\ndef b():\n    go\n";
    assert_eq!(run(body, &envelope("@@ def b():\n-    pass\n+    go\n")).unwrap(), expected);
    assert_eq!(run(body, &envelope("@@\n-    pass\n+    go\n*** End of File\n")).unwrap(), expected);
    refused(body, &envelope("@@\n-    pass\n+    go\n"), "matches at lines 2, 4");
    refused(body, &envelope("@@ def c():\n-    pass\n"), "def c():");
}

#[test]
fn each_hunk_goes_where_it_says() {
    let body = "def a():\n  one \ndef b():\n  x\ndef c():\n  one\n";
    let out_of_order = envelope("@@ def b():\n-  x\n+  y\n@@ def a\n-  one\n+  two\n");
    assert_eq!(run(body, &out_of_order).unwrap(), "def a():\n  two\ndef b():\n  y\ndef c():\n  one\n");
    assert_eq!(
        run("def get_all():\n1\ndef get(x):\n1\n", &envelope("@@ def get\n-1\n")).unwrap(),
        "def get_all():\n1\ndef get(x):\n"
    );
    assert_eq!(run("f\n1\n1\n", &envelope("@@ f\n-1\n+a\n@@ f\n-1\n+b\n")).unwrap(), "f\na\nb\n");
    refused("A\nrun\n1\nB\nrun\n1\n", &envelope("@@ run\n-1\n"), "matches at lines 3, 6");
    assert_eq!(run("A\nrun\n1\nB\nrun\n1\n", &envelope("@@ B\n@@ run\n-1\n")).unwrap(), "A\nrun\n1\nB\nrun\n");
    check("a\nk\nb\nk\n", "@@ -3 +3 @@\n-b\n+B\n@@ -2 +2 @@\n-k\n+K\n", "a\nK\nB\nk\n");
    check("A\n1\nB\n1\n", "@@ -2 +2 @@ B\n-1\n+2\n", "A\n1\nB\n2\n");
    check("A\n1\nB\n1\n", "@@ B\n-1\n+2\n", "A\n1\nB\n2\n");
    refused("a\nb\n", "--- a/f\n+++ b/f\n@@\n-a\n b\n@@\n-b\n", "overlaps");
}

#[test]
fn no_part_of_a_patch_is_dropped() {
    refused("a\nb\nc\nd\n", "--- a/f\n+++ b/f\n@@ -1,4 +1,4 @@\n a\n-b\n-c\n+B\n", "cut off");
    refused("", "--- /dev/null\n+++ b/f\n@@ -0,0 +1,2 @@\n+a\nb\n", "lack its");
    refused("a\nb\n", "--- a/f\n+++ b/f\n@@\n-a\n```\n```\n-b\n", "Line 5");
    refused("a\n", &(envelope("-a\n") + "*** Delete File: g\n*** End Patch\n"), "comes after");
}

#[test]
fn nothing_is_guessed() {
    refused("    a\n", "--- a/f\n+++ b/f\n@@\n-a\n+b\n", "indentation");
    refused("a\nb\nc\n", "--- a/f\n+++ b/f\n@@\n-a\n+A\nb\n-c\n+C\n", "Line 6");
    refused("a\n", "*** Begin Patch\n*** Update File: f\n-a\n", "cut off");
    refused("a\n", "just words", "names no file");
}

#[test]
fn git_headers_name_the_files() {
    let patch = "diff --git a/old name b/new\nrename from old name\nrename to new\n\
                 diff --git \"a/\\303\\251\" \"b/\\303\\251\"\nnew file mode 100755\n\
                 diff --git a/a b b/a b\ndeleted file mode 100644\n";
    let files = parse(&split(patch)).unwrap();
    let named: Vec<_> = files.iter().map(|file| (file.from.as_deref(), file.to.as_deref(), file.executable)).collect();
    assert_eq!(
        named,
        [(Some("old name"), Some("new"), None), (None, Some("é"), Some(true)), (Some("a b"), None, None)]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_diff_applies_back(old in "((a|b|c||-- x|@@)\n){0,14}a?", new in "((a|b|d||\\+\\+ y)\n){0,14}b?") {
        prop_assume!(old != new);
        let hunks = diff::show(old.as_bytes(), new.as_bytes(), usize::MAX).hunks;
        prop_assert_eq!(run(&old, &format!("--- a/f\n+++ b/f{hunks}\n")).unwrap(), new);
    }

    #[test]
    fn no_input_panics(
        body in "([ab]\n){0,4}",
        lines in prop::collection::vec(prop::sample::select(&[
            "*** Begin Patch", "*** End Patch", "*** Update File: f", "*** End of File", "diff --git é", "--- a/f",
            "+++ b/f", "@@", "@@ a", "@@ -1,2 +1 @@", "@@ -9,0 +1 @@", "@@ -18446744073709551615,0 +1 @@", " a", "-a",
            "-b", "+c", "", "\\", "é",
        ][..]), 0..14),
    ) {
        for file in parse(&lines).unwrap_or_default() {
            if let Ok(result) = hunk::apply(body.as_bytes(), &file.hunks) {
                prop_assert!(result.iter().all(|byte| !b"@*\\".contains(byte)));
            }
        }
    }
}
