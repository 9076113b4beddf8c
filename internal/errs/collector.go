package errs

import (
	"errors"
	"fmt"
	"slices"
)

// maxCauses keeps the error of a million failed keys readable.
const maxCauses = 8

// A Collector aggregates the errors of many keys. The zero value is empty.
type Collector struct {
	count  int
	causes []error
}

// Add counts err, unless it is nil.
func (c *Collector) Add(err error) {
	if err == nil {
		return
	}
	c.count++
	if len(c.causes) < maxCauses && !slices.ContainsFunc(c.causes, func(cause error) bool { return errors.Is(err, cause) }) {
		c.causes = append(c.causes, err)
	}
}

// Count returns the number of errors added.
func (c *Collector) Count() int { return c.count }

// Err returns nil, or an error that matches the first maxCauses distinct errors.
func (c *Collector) Err() error {
	if c.count <= 1 {
		return First(c.causes)
	}
	return fmt.Errorf("levee: %d keys failed: %w", c.count, errors.Join(c.causes...))
}
