//! OAuth, by hand and with the official client.

use base64::Engine;
use sha2::Digest;

use crate::harness::*;
use crate::web::*;

const BACK: &str = "https://client.test/back";
const VERIFIER: &str = "a-verifier-that-has-the-forty-three-letters";

struct Flow<'a> {
    world: &'a World,
    web: Web,
    client: String,
}

impl<'a> Flow<'a> {
    fn new(world: &'a World) -> Self {
        let web = world.http(&[]);
        let registration = json!({ "client_name": "<b>Chat", "redirect_uris": [BACK] }).to_string();
        Self {
            client: web.send("POST /register", "", &registration).json()["client_id"].as_str().unwrap().into(),
            world,
            web,
        }
    }

    fn query(&self) -> String {
        let challenge = base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(sha2::Sha256::digest(VERIFIER));
        format!(
            "response_type=code&client_id={}&redirect_uri={BACK}&code_challenge={challenge}&code_challenge_method=S256&state=a%26b",
            self.client
        )
    }

    /// Where the browser is sent once the user has answered with `flags`.
    fn answered(&self, flags: &str) -> String {
        let waiting =
            format!("GET {}", self.web.send(&format!("GET /authorize?{}", self.query()), "", "").header("location"));
        let page = self.web.send(&waiting, "", "").body;
        assert_has(&page, "&lt;b>Chat");
        assert_has(
            &self.world.cli(&format!("approve {} {flags}", word_after(&page, "mitten approve "))),
            "https://client.test",
        );
        self.web.send(&waiting, "", "").header("location").into()
    }

    fn code(&self, flags: &str) -> String {
        let back = self.answered(flags);
        assert!(back.starts_with(BACK) && back.ends_with("state=a%26b"), "{back}");
        format!("grant_type=authorization_code&code_verifier={VERIFIER}&{}", back.split(['?', '&']).nth(1).unwrap())
    }

    fn exchange(&self, form: &str) -> Value {
        let form = format!("{form}&client_id={}", self.client);
        self.web.send("POST /token", "Content-Type: application/x-www-form-urlencoded\r\n", &form).json()
    }

    fn refresh(&self, tokens: &Value) -> Value {
        self.exchange(&format!("grant_type=refresh_token&refresh_token={}", tokens["refresh_token"].as_str().unwrap()))
    }

    fn opens(&self, tokens: &Value) -> bool {
        self.web.initialize(&bearer(tokens["access_token"].as_str().unwrap())).status == 200
    }
}

#[test]
fn a_grant_is_for_one_server_and_its_secrets_work_once() {
    let world = World::with(&[("top", ""), ("sub/a", "")]);
    let flow = Flow::new(&world);
    let first = flow.exchange(&flow.code("--yes --mode plan --workspace sub"));
    let access = first["access_token"].as_str().unwrap();
    assert_has(
        &flow.web.session(access).call("write_file", json!({ "path": "a", "content": "" })).unwrap_err(),
        "plan mode",
    );
    assert_eq!(flow.web.session(access).call("list_files", json!({})).unwrap(), "a");
    assert_eq!(world.http(&[]).initialize(&bearer(access)).status, 401);
    let second = flow.refresh(&first);
    assert!(flow.opens(&second) && !flow.opens(&first));
    assert_eq!(flow.refresh(&first)["error"], "invalid_grant");
    assert!(!flow.opens(&second) && flow.refresh(&second)["error"] == "invalid_grant");

    let code = flow.code("--yes");
    let bought = flow.exchange(&code);
    assert!(flow.opens(&bought));
    assert_has(&flow.exchange(&code).to_string(), "already used");
    assert!(!flow.opens(&bought));
}

#[test]
fn a_bad_or_unanswered_sign_in_grants_nothing() {
    let world = World::new();
    let flow = Flow::new(&world);
    for (right, wrong, cause) in [
        (BACK, "https://other.test/back", "not one that this client registered"),
        ("S256", "plain", "PKCE"),
        ("client_id=1", "client_id=2", "not registered"),
        ("state=", "resource=https://other.test/mcp&state=", "not this server"),
    ] {
        let answer = flow.web.send(&format!("GET /authorize?{}", flow.query().replace(right, wrong)), "", "");
        assert!(answer.status == 400 && answer.body.contains(cause), "{}", answer.body);
    }
    assert_has(&flow.answered("--deny"), "error=access_denied");
    assert_has(&flow.exchange(&flow.code("--yes").replace("forty", "fifty")).to_string(), "code_verifier is wrong");
    assert_has(
        &flow.exchange(&(flow.code("--yes") + "&redirect_uri=https://other.test/")).to_string(),
        "another client",
    );
    assert_eq!(
        flow.web.send("POST /register", "", r#"{"redirect_uris":["http://client.test/"]}"#).json()["error"],
        "invalid_redirect_uri"
    );
    assert!(!world.cli("token list").contains("oauth"));

    world.settings("approvals.timeout_s = 1");
    let flow = Flow::new(&world);
    let waiting =
        format!("GET {}", flow.web.send(&format!("GET /authorize?{}", flow.query()), "", "").header("location"));
    eventually(|| flow.web.send(&waiting, "", "").body.contains("not answered in time"));
}

#[test]
#[ignore = "needs caddy, openssl, Node.js and the packages in tests/package.json"]
fn the_typescript_sdk_signs_in_and_edits_through_caddy() {
    let world = World::with(&[("a", "before")]);
    let web = world.http(&[]);
    let (_caddy, port) = world.caddy(web.port);
    let mut node = world.command("node");
    node.arg(repository().join("tests/e2e/sign-in.mjs")).arg(program()).arg(format!("https://localhost:{port}/mcp"));
    Ran::of(node.env("NODE_EXTRA_CA_CERTS", world.outside.join("ca.pem"))).ok();
    assert_eq!(world.read("a"), "after");
}
