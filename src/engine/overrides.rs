//! How settings made at run time combine with the config file. Such an override holds until the
//! file's own value for that setting changes.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};

/// Values from the config file, of which a `Setting` changes one.
pub(super) trait Overridable<Setting> {
    /// The value that `setting` would replace.
    fn text_of(&self, setting: &Setting) -> String;

    fn overridden(&self, settings: impl Iterator<Item = Setting>) -> Self;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Override<Setting> {
    setting: Setting,
    /// A hash of the file's value when this was set. The value itself may be a password.
    file_fingerprint: u32,
}

pub(super) struct Overridden<Values, Setting> {
    file: Values,
    overrides: Vec<Override<Setting>>,
    in_force: Values,
}

impl<Values: Overridable<Setting>, Setting: Clone> Overridden<Values, Setting> {
    pub fn new(file: Values, mut overrides: Vec<Override<Setting>>) -> Self {
        overrides.retain(|it| it.file_fingerprint == fingerprint(&file.text_of(&it.setting)));
        Self {
            in_force: file.overridden(overrides.iter().map(|it| it.setting.clone())),
            file,
            overrides,
        }
    }

    pub fn file(&self) -> &Values {
        &self.file
    }

    pub fn overrides(&self) -> &[Override<Setting>] {
        &self.overrides
    }

    pub fn in_force(&self) -> &Values {
        &self.in_force
    }

    pub fn reload(&mut self, file: Values) {
        *self = Self::new(file, std::mem::take(&mut self.overrides));
    }

    pub fn set(&mut self, setting: Setting) {
        (self.overrides).retain(|earlier| discriminant(&earlier.setting) != discriminant(&setting));
        self.overrides.push(Override {
            file_fingerprint: fingerprint(&self.file.text_of(&setting)),
            setting,
        });
        self.in_force = (self.file).overridden(self.overrides.iter().map(|it| it.setting.clone()));
    }
}

/// FNV-1a, because it must not differ between builds.
fn fingerprint(value: &str) -> u32 {
    let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    value.bytes().fold(0x811c_9dc5, mix)
}
