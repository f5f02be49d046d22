fn main() -> std::process::ExitCode {
    alloctop::cli::main()
}
