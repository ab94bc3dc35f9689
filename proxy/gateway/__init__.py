"""The way from an agent to a tool's service. The layers here know no transport; each transport has a package."""
