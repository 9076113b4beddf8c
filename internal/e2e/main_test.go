package e2e

import (
	"testing"

	"github.com/levee-cache/levee/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.RaiseParallelism()
	m.Run()
}
