use mitten_sdk::{Result, plugin};

#[plugin]
mod tools {
    /// Greet someone.
    #[tool(read_only)]
    fn greet(
        /// Who to greet.
        name: String,
    ) -> Result<String> {
        Ok(format!("Hello, {name}!"))
    }
}
