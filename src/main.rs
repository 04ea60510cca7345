fn main() -> std::process::ExitCode {
    standfast::main()
}
