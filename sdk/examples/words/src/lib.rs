use mitten_sdk::{Result, plugin, workspace};

#[plugin]
mod tools {
    /// Count the words in a file.
    #[tool(read_only)]
    fn count(
        /// Path inside the workspace.
        path: String,
    ) -> Result<String> {
        Ok(workspace::read_to_string(&path)?.split_whitespace().count().to_string())
    }
}
