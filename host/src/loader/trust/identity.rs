//! A keyless signer: the subject of a certificate, and the OIDC issuer that vouched for it.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    issuer: String,
    /// A final `*` stands for any text.
    subject: String,
}

impl Identity {
    pub(super) fn matches(&self, issuer: &str, subject: &str) -> bool {
        let is_subject = self.subject.strip_suffix('*').map_or(self.subject == subject, |it| subject.starts_with(it));
        self.issuer == issuer && is_subject
    }
}

impl std::str::FromStr for Identity {
    type Err = &'static str;

    /// An issuer's URL has no query, so the first `=` ends it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_url = |text: &str| text.starts_with("https://") || text.starts_with("http://");
        let is_word = !text.contains(|c: char| c.is_whitespace() || c.is_control());
        let parts = text.split_once('=').filter(|(issuer, subject)| is_word && is_url(issuer) && !subject.is_empty());
        let (issuer, subject) = parts
            .ok_or("write ISSUER=SUBJECT with no spaces, such as https://accounts.google.com=release@example.com")?;
        // Anywhere else, a pattern could match a name that a stranger can register.
        let open_ref = subject.strip_suffix('*').filter(|start| is_url(start) && start.contains('@'));
        if issuer.contains('*') || open_ref.unwrap_or(subject).contains('*') {
            return Err("a * may only end a workflow's URL, after its @, as in …/release.yml@refs/tags/*");
        }
        Ok(Self { issuer: issuer.into(), subject: subject.into() })
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.issuer, self.subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ISSUER: &str = "https://issuer.example";
    const WORKFLOW: &str = "https://git.example/team/app/release.yml";

    fn parse(subject: &str) -> Result<Identity, &'static str> {
        format!("{ISSUER}={subject}").parse()
    }

    #[test]
    fn a_subject_matches_whole_unless_a_star_leaves_its_ref_open() {
        let exact = parse("a=b@example.com").unwrap();
        assert!(exact.matches(ISSUER, "a=b@example.com"));
        assert!(!exact.matches(ISSUER, "a=b@example.com.evil"));
        assert!(!exact.matches("https://issuer.example.evil", "a=b@example.com"));
        let tags = parse(&format!("{WORKFLOW}@refs/tags/*")).unwrap();
        assert!(tags.matches(ISSUER, &format!("{WORKFLOW}@refs/tags/v1")));
        assert!(!tags.matches(ISSUER, &format!("{WORKFLOW}@refs/heads/main")));
    }

    #[test]
    fn a_pattern_that_a_stranger_could_match_is_refused() {
        for subject in ["", "*", "*@example.com", "me@example*", "https://git.example/team*", "https://*/a.yml@*"] {
            assert!(parse(subject).is_err(), "{subject}");
        }
    }
}
