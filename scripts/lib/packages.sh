# Installs what a command needs from the system's packages.

need() {
  :
}
